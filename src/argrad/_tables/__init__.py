"""People's tables, read and written. The modules need pandas; this list does not."""

FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), "text"),
    **{".xlsx": "excel", ".xlsm": "excel", ".parquet": "parquet", ".pq": "parquet"},
}
