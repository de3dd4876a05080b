# This schema and its questions (questions.jsonl) are model-written. They describe no real table or customer.
name: churn
description: whether a telecom customer leaves
features:
  age: {type: number, range: [18, 100], description: age of the customer in years}
  tenure_months: {type: number, range: [0, 240], description: months as a customer}
  monthly_charge: {type: number, range: [5, 400], description: bill in dollars a month}
  data_gb: {type: number, range: [0, 3000], description: data used in gigabytes a month}
  support_calls: {type: number, range: [0, 30], description: number of calls to support in the past year}
  contract:
    type: category
    description: kind of contract
    values: [Month-to-month, One-year, Two-year, Prepaid]
    synonyms: {Month-to-month: [rolling, no contract], One-year: [annual contract], Two-year: [24-month contract], Prepaid: [pay as you go]}
  internet:
    type: category
    description: internet service
    values: [Fiber, DSL, Cable, Wireless, No-internet]
    synonyms: {Fiber: [fiber optic, fibre], DSL: [ADSL], Wireless: [5G home internet], No-internet: [phone only]}
  payment:
    type: category
    description: payment method
    values: [Credit-card, Bank-transfer, Mailed-check, Cash]
    synonyms: {Credit-card: [card], Bank-transfer: [direct debit], Mailed-check: [check, cheque], Cash: [pays in store]}
  tv: {type: category, description: has the TV package, values: ["yes", "no"]}
  paperless: {type: category, description: uses paperless billing, values: ["yes", "no"], synonyms: {"yes": [e-bill], "no": [paper bill]}}
label: {name: churn, values: ["no", "yes"]}
