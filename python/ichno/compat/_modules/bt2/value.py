"""The values of a trace's environment."""


class _SignedIntegerValueConst(int):
    pass


class _StringValueConst(str):
    pass


_IntegerValueConst = _SignedIntegerValueConst
