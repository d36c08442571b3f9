"""An operator that was pickled in format 1 has its settings in a class of this name."""


class OperatorSettings:
    pass
