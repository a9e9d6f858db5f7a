# SPDX-License-Identifier: MIT
"""A bundle that tests and times the CUDA path on a machine that has a card and little else."""
