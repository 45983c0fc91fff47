"""The recipe and PCA beside scanpy, beside its reads and writes, and on ten times the cells."""
