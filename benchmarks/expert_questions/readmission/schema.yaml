# This schema and its questions (questions.jsonl) are model-written. They describe no real table or patient.
name: readmission
description: whether a patient is readmitted to hospital within 30 days
features:
  age: {type: number, range: [18, 105], description: age in years}
  sex:
    type: category
    values: [Female, Male]
    synonyms: {Female: [woman], Male: [man]}
  weight_kg: {type: number, range: [30, 250], description: body weight in kilograms}
  length_of_stay: {type: number, range: [0, 90], description: length of the hospital stay in days}
  creatinine: {type: number, range: [0.2, 15], description: serum creatinine in mg/dL}
  prior_admissions: {type: number, range: [0, 20], description: number of earlier admissions in the past year}
  diabetes: {type: category, description: has diabetes, values: ["yes", "no"], synonyms: {"yes": [diabetic]}}
  smoker: {type: category, description: currently smokes, values: ["yes", "no"], synonyms: {"no": [non-smoker]}}
  diagnosis:
    type: category
    description: main reason for the admission
    values: [Heart-failure, COPD, Pneumonia, AMI, Stroke, Sepsis, Hip-fracture, Renal-failure, GI-bleed]
    synonyms: {Heart-failure: [CHF, congestive heart failure], COPD: [emphysema], Pneumonia: [lung infection], AMI: [heart attack, myocardial infarction], Stroke: [CVA], Sepsis: [blood infection], Hip-fracture: [broken hip], Renal-failure: [kidney failure], GI-bleed: [gastrointestinal bleeding]}
  discharge_to:
    type: category
    description: where the patient goes after discharge
    values: [Home, Home-health, SNF, Rehab, Hospice, AMA]
    synonyms: {Home-health: [home care, visiting nurse], SNF: [skilled nursing facility, nursing home], Rehab: [rehabilitation], Hospice: [palliative care], AMA: [against medical advice]}
label: {name: readmitted, values: ["no", "yes"]}
