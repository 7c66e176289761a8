"""The command line: runs, sweeps and reports. The library never imports this package."""
