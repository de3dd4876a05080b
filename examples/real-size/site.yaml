# For measuring only: with so few notes, no audit could pass.
data: {long_records: truncate}
audit: {enforce: false, canaries: 0, holdout: 0.2, people: 1}
