"""A saved model as one ONNX file: the encoding, the networks and the decision rule."""
