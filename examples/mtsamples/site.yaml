data: {long_records: truncate}
