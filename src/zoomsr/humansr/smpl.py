"""Loading a user's SMPL model without executing code from the file."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from zoomsr.errors import ModelError, require_extra
from zoomsr.humansr.body import JOINT_COUNT, SHAPE_COUNT, Body

ALLOWED_GLOBALS = {
    *(
        (f"numpy.{core}.multiarray", name)
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
    *((f"numpy.{core}.numeric", "_frombuffer") for core in ("core", "_core")),
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("_codecs", "encode"),
    *((module, "_reconstructor") for module in ("copy_reg", "copyreg")),
    *((module, name) for module in ("__builtin__", "builtins") for name in ("object", "set")),
}


class _ArrayPlaceholder:
    """Replaces chumpy's and scipy's classes during unpickling, and only stores their state."""

    def to_array(self) -> Any:
        import scipy.sparse

        state = vars(self)
        if "indptr" not in state:
            return state["x"]
        components = state["data"], state["indices"], state["indptr"]
        shape = state.get("_shape") or state["shape"]
        is_csr = len(state["indptr"]) == shape[0] + 1
        matrix = (scipy.sparse.csr_array if is_csr else scipy.sparse.csc_array)(components, shape)
        matrix.check_format()
        return matrix.toarray()


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(("chumpy", "scipy.sparse")):
            return _ArrayPlaceholder
        if (module, name) not in ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"the pickle calls {module}.{name}, which is not allowed")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def load_smpl(path: Path) -> Body:
    """Load a .pkl or .npz model. Pose-corrective shapes are ignored: flow corrects far more."""
    require_extra("smpl", "smplx", "scipy")
    import smplx

    try:
        if zipfile.is_zipfile(path):
            fields = dict(np.load(path, allow_pickle=False))
        else:
            with path.open("rb") as file:
                fields = _RestrictedUnpickler(file, encoding="latin1").load()
        arrays = {
            k: v.to_array() if isinstance(v, _ArrayPlaceholder) else v for k, v in fields.items()
        }
        arrays["shapedirs"] = np.pad(
            arrays["shapedirs"][..., :SHAPE_COUNT], ((0, 0), (0, 0), (0, 290))
        )
        model = smplx.SMPL("", data_struct=smplx.utils.Struct(**arrays), num_betas=SHAPE_COUNT)
    except Exception as error:  # a pickle can fail in any way
        raise ModelError(f"{path}: not an SMPL model: {error}") from error
    regressor, vertices = model.J_regressor.numpy(), model.v_template.numpy()
    if len(regressor) != JOINT_COUNT:
        raise ModelError(f"{path}: the model has {len(regressor)} joints; SMPL has {JOINT_COUNT}")
    shapes = model.shapedirs.numpy()
    return Body(
        vertices=vertices,
        faces=np.asarray(model.faces, np.int32),
        joints=regressor @ vertices,
        skinning=model.lbs_weights.numpy(),
        vertex_shapes=shapes,
        joint_shapes=np.tensordot(regressor, shapes, 1),
    )
