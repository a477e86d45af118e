"""The figures in docs/performance.md: python -m benchmarks.speed [SECTION...]"""
