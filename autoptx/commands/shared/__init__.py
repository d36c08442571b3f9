"""What the commands share, or import late so that `--help` stays quick."""
