# This schema and its questions are model-written, and the questions' values are model-labelled.
name: claims
description: whether a motor insurance claim is fraudulent
features:
  driver_age: {type: number, range: [16, 100], description: age of the insured driver in years}
  claim_amount: {type: number, range: [0, 200000], description: amount claimed in dollars}
  vehicle_age: {type: number, range: [0, 40], description: age of the insured vehicle in years}
  policy_tenure: {type: number, range: [0, 600], description: months the policy has been held}
  report_delay: {type: number, range: [0, 365], description: days between the incident and reporting it}
  prior_claims: {type: number, range: [0, 20], description: number of earlier claims}
  incident_type:
    type: category
    description: kind of incident
    values: [Multi-vehicle-collision, Single-vehicle-collision, Parked-car, Theft, Fire, Vandalism, Weather]
    synonyms: {Multi-vehicle-collision: [two-car crash, rear-ended, pile-up], Single-vehicle-collision: [single vehicle, ran off the road], Parked-car: [hit while parked], Theft: [stolen], Fire: [burned], Vandalism: [malicious damage], Weather: [hail, flood, storm]}
  vehicle_type:
    type: category
    description: body type of the insured vehicle
    values: [Sedan, Hatchback, SUV, Pickup, Van, Sports, Motorcycle]
    synonyms: {Sedan: [saloon], SUV: [4x4, crossover], Pickup: [truck], Van: [minivan], Sports: [sports car, coupe], Motorcycle: [motorbike]}
  police_report:
    type: category
    description: whether a police report was filed
    values: ["yes", "no"]
  witness:
    type: category
    description: whether there was a witness
    values: ["yes", "no"]
    synonyms: {"yes": [witnessed], "no": [unwitnessed]}
label: {name: fraud, values: ["no", "yes"]}
