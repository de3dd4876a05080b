# This schema and its questions are model-written, and the questions' values are model-labelled.
name: heart
description: whether a patient has heart disease
features:
  age: {type: number, range: [18, 100], description: age in years}
  sex:
    type: category
    values: [Female, Male]
    synonyms: {Female: [woman], Male: [man]}
  chest_pain:
    type: category
    description: type of chest pain
    values: [typical-angina, atypical-angina, non-anginal, asymptomatic]
    synonyms: {typical-angina: [typical, classic angina], atypical-angina: [atypical], non-anginal: [non-cardiac pain], asymptomatic: [no symptoms, pain free]}
  resting_bp: {type: number, range: [70, 240], description: resting systolic blood pressure in mmHg}
  cholesterol: {type: number, range: [80, 600], description: total cholesterol in mg/dL}
  max_heart_rate: {type: number, range: [60, 220], description: maximum heart rate on the exercise test in beats per minute}
  diabetes:
    type: category
    description: whether the patient has diabetes
    values: ["yes", "no"]
    synonyms: {"yes": [diabetic]}
  smoking:
    type: category
    description: smoking status
    values: [never, former, current]
    synonyms: {never: [non-smoker, never smoked], former: [ex-smoker, quit], current: [smoker]}
  resting_ecg:
    type: category
    description: resting electrocardiogram result
    values: [normal, ST-T-abnormality, LV-hypertrophy]
    synonyms: {ST-T-abnormality: [ST changes, T wave inversion], LV-hypertrophy: [LVH, left ventricular hypertrophy]}
  weight: {type: number, range: [30, 250], description: body weight in kilograms}
label: {name: heart_disease, values: ["no", "yes"]}
