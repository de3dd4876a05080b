# This schema and its questions (questions.jsonl) are model-written. They describe no real table or borrower.
name: loan
description: whether a borrower defaults on a loan
features:
  age: {type: number, range: [18, 90], description: age of the borrower in years}
  annual_income: {type: number, range: [0, 1000000], description: income in dollars a year}
  loan_amount: {type: number, range: [500, 200000], description: amount borrowed in dollars}
  term_months: {type: number, range: [6, 120], description: term of the loan in months}
  monthly_debt: {type: number, range: [0, 20000], description: payments on existing debts in dollars a month}
  credit_score: {type: number, range: [300, 850], description: FICO credit score}
  purpose:
    type: category
    description: what the loan is for
    values: [debt_consolidation, car, home_improvement, education, medical, small_business, wedding, vacation]
    synonyms: {debt_consolidation: [consolidate debts, pay off credit cards], car: [auto, vehicle], home_improvement: [renovation, home repairs], education: [tuition, studies], medical: [hospital bills, surgery], small_business: [business, startup], vacation: [holiday, travel]}
  housing:
    type: category
    description: housing situation
    values: [RENT, MORTGAGE, OWN, FAMILY]
    synonyms: {RENT: [renter, tenant], MORTGAGE: [paying a mortgage], OWN: [owns outright], FAMILY: [lives with parents, lives with family]}
  cosigner: {type: category, description: has a co-signer or guarantor, values: ["yes", "no"]}
  prior_default: {type: category, description: has defaulted on a loan before, values: ["yes", "no"], synonyms: {"no": [clean record]}}
label: {name: default, values: ["no", "yes"]}
