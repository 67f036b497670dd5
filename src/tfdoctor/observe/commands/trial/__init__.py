"""What runs inside the processes of a trial. `launch/trial/` tells how a trial works."""
