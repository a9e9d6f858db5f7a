# SPDX-License-Identifier: MIT
"""NDPipe's benchmarks. Documentation/performance.md gives the method and the figures."""
