"""Reads the loops of an export, and finds the shapes that fail in a `Session` or beside a GPU."""

from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

_NETWORK_OPS = {"MatMul", "BatchMatMulV2", "Einsum"}


class Library:
    def __init__(self, folder):
        stored = saved_model_pb2.SavedModel.FromString(Path(folder, "saved_model.pb").read_bytes())
        self.functions = {each.signature.name: each for each in stored.meta_graphs[0].graph_def.library.function}
        self.loops = [node for each in self.functions.values() for node in each.node_def if "While" in node.op]

    def called_by(self, node):
        return [self.functions[value.func.name] for value in node.attr.values() if value.func.name in self.functions]

    def stays_a_call(self, node):
        if not node.op.endswith("PartitionedCall"):
            return False
        (function,) = self.called_by(node)
        return _flag(function, "_noinline") or _flag(node, "_XlaMustCompile")

    def nodes_under(self, node, through_all_calls=False):
        for function in self.called_by(node):
            for inner in function.node_def:
                yield inner
                if through_all_calls or not self.stays_a_call(inner):
                    yield from self.nodes_under(inner, through_all_calls)

    def faults(self):
        """Outside XLA every loop must be lowered. One with a lasting call must stand in a function that lasts too."""
        nodes = [(function, node) for function in self.functions.values() for node in function.node_def]
        compiled = [node for _, node in nodes if _flag(node, "_XlaMustCompile")]
        in_xla = {inner.SerializeToString() for node in compiled for inner in self.nodes_under(node, True)}
        faults = set()
        for function, node in nodes:
            if "While" not in node.op or node.SerializeToString() in in_xla:
                continue
            if not _flag(node, "_lower_using_switch_merge"):
                faults.add("not lowered")
            elif any(map(self.stays_a_call, self.nodes_under(node))) and not _flag(function, "_noinline"):
                faults.add("may be inlined")
        return faults

    def has_strings_in_a_networks_loop(self):
        for loop in self.loops:
            nodes = list(self.nodes_under(loop, through_all_calls=True))
            # An assertion's message is a constant, and no value that the loop computes.
            types = {value.type for node in nodes if node.op != "Const" for value in node.attr.values()}
            types |= set(loop.attr["T"].list.type)
            if any(node.op in _NETWORK_OPS for node in nodes) and tf.string.as_datatype_enum in types:
                return True
        return False


def _flag(owner, name):
    return name in owner.attr and owner.attr[name].b
