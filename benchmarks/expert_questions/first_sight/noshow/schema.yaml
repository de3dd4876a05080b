# This schema and its questions are model-written, and the questions' values are model-labelled.
name: noshow
description: whether a patient misses an appointment
features:
  age: {type: number, range: [0, 105], description: age in years}
  sex:
    type: category
    values: [Female, Male]
    synonyms: {Female: [woman, girl], Male: [man, boy]}
  lead_time: {type: number, range: [0, 365], description: days between booking and the appointment}
  previous_no_shows: {type: number, range: [0, 30], description: number of appointments missed before}
  sms_reminder:
    type: category
    description: whether a text message reminder was sent
    values: ["yes", "no"]
  weekday:
    type: category
    description: day of the appointment
    values: [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday]
  clinic:
    type: category
    description: clinic the appointment is with
    values: [General-practice, Cardiology, Dermatology, Dental, Physiotherapy, Mental-health, Ophthalmology, Pediatrics]
    synonyms: {General-practice: [GP, primary care, family doctor], Cardiology: [heart clinic], Dermatology: [skin clinic], Dental: [dentist], Physiotherapy: [physio, physical therapy], Mental-health: [psychiatry, counseling], Ophthalmology: [eye clinic]}
  insurance:
    type: category
    description: who pays for the visit
    values: [Private, Medicare, Medicaid, Self-pay]
    synonyms: {Private: [commercial, employer plan], Self-pay: [uninsured, cash]}
  distance: {type: number, range: [0, 300], description: distance from home to the clinic in kilometres}
  new_patient:
    type: category
    description: whether this is the patient's first visit
    values: ["yes", "no"]
    synonyms: {"yes": [first visit], "no": [returning, established]}
label: {name: no_show, values: ["no", "yes"]}
