"""Users' files: CSV, Parquet, .npy and .npz. Parsers are imported only when a file needs them."""
