"""Writes a stored boosting model's very trees for LightGBM and for onnxruntime. It takes numbers with no gaps."""

import numpy as np
from onnx import TensorProto, helper

from fitserve.store.model_files import read_model


class Trees:
    def __init__(self, folder):
        model = read_model(folder)[0]
        self.nodes, binning = model.lead.predictor.nodes, model.lead.predictor.binning
        nodes, self.width, self.intercept = self.nodes, len(binning.edge_starts) - 1, model.blend.intercept[0]
        self.tree = np.repeat(np.arange(len(nodes.sizes)), nodes.sizes)
        self.place = np.arange(len(self.tree)) - (nodes.sizes.cumsum() - nodes.sizes)[self.tree]
        self.is_leaf, self.inputs = nodes.lefts == self.place, nodes.slots // 2
        self.cuts = binning.edges[
            np.where(self.is_leaf, 0, binning.edge_starts[self.inputs] + nodes.cuts - nodes.slots % 2)
        ]

    def for_lightgbm(self):
        names = " ".join(f"x{index}" for index in range(self.width))
        text = "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0\nobjective=binary sigmoid:1\n"
        text += f"max_feature_idx={self.width - 1}\nfeature_names={names}\nfeature_infos={names}\n"
        for tree in range(len(self.nodes.sizes)):
            own = self.tree == tree
            leaf, lefts = self.is_leaf[own], self.nodes.lefts[own]
            number = np.where(leaf, -leaf.cumsum(), (~leaf).cumsum() - 1)
            fields = {
                "split_feature": self.inputs[own][~leaf],
                "threshold": self.cuts[own][~leaf],
                "decision_type": np.zeros((~leaf).sum(), int),
                "left_child": number[lefts[~leaf]],
                "right_child": number[lefts[~leaf] + 1],
                "leaf_value": self.nodes.values[own][leaf] + self.intercept * (tree == 0),
            }
            text += f"\nTree={tree}\nnum_leaves={leaf.sum()}\nnum_cat=0\n"
            text += "".join(f"{name}={' '.join(map(repr, values.tolist()))}\n" for name, values in fields.items())
        return f"{text}\n\nend of trees\n".encode()

    def for_onnxruntime(self):
        leaf, lefts = self.is_leaf, np.where(self.is_leaf, 0, self.nodes.lefts)
        ensemble = helper.make_node(
            "TreeEnsembleRegressor",
            ["x"],
            ["eta"],
            domain="ai.onnx.ml",
            n_targets=1,
            base_values=[self.intercept],
            nodes_treeids=self.tree.tolist(),
            nodes_nodeids=self.place.tolist(),
            nodes_featureids=self.inputs.tolist(),
            nodes_values=self.cuts.tolist(),
            nodes_modes=np.where(leaf, "LEAF", "BRANCH_LEQ").tolist(),
            nodes_truenodeids=lefts.tolist(),
            nodes_falsenodeids=(lefts + ~leaf).tolist(),
            target_treeids=self.tree[leaf].tolist(),
            target_nodeids=self.place[leaf].tolist(),
            target_ids=[0] * int(leaf.sum()),
            target_weights=self.nodes.values[leaf].tolist(),
        )
        x, eta = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, size])
            for name, size in (("x", self.width), ("eta", 1))
        )
        opsets = [helper.make_opsetid("ai.onnx.ml", 3), helper.make_opsetid("", 17)]
        return helper.make_model(
            helper.make_graph([ensemble], "trees", [x], [eta]), opset_imports=opsets, ir_version=9
        ).SerializeToString()
