import onnx_ir as ir


def speed_up(model: ir.Model) -> None:
    pass
