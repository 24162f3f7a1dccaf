"""Training recipes, with their data preparation, losses and shared training loop."""

import os

# By default torch's threads spin while they wait, which is ten times slower on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
