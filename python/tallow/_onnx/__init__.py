"""Turns an ONNX model into the torch dialect.

`model` opens the file, `interpreter` walks its graph, the rows in `ops` translate the nodes to
torch ops, `trace` records those, and `importing` hands the graph to the importer's printer.
"""
