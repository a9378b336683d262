from collections import Counter, OrderedDict

from mltune.core.dispatch import LazyDispatch


def test_most_specific_registered_class_is_selected():
    describe = LazyDispatch(lambda value, suffix: f"default{suffix}")
    describe.register("builtins:dict")(lambda value, suffix: f"dict{suffix}")
    describe.register("collections:Counter")(lambda value, suffix: f"counter{suffix}")
    describe.register("absent_module:Counter")(lambda value, suffix: "unreachable")
    assert describe(Counter(), "!") == "counter!"
    assert describe(OrderedDict(), suffix="?") == "dict?"
    assert describe([], "") == "default"
