"""What runs on autoptx: PyFR, and the array libraries behind `autoptx.Operator`."""
