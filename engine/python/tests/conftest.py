import os

import pytest

pytest.register_assert_rewrite("ranks")

# A test that would hang fails instead.
os.environ["ALLFOLD_TIMEOUT"] = "30"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
# OpenMP's threads do not survive a fork.
os.environ["OMP_NUM_THREADS"] = "1"
