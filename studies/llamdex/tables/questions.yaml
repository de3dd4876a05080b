# Model-written test phrasing, which attaching never sees. For each feature, the ways to state its value {}.
# `values` gives other words for a value, and a map in place of a list gives whole sentences for each value.
asides:
  - I came across this while tidying up some old files.
  - My colleague and I have argued about it for 2 weeks.
  - It rained all afternoon, by the way.
  - Sorry for the long message!
  - I need the answer before 5 o'clock.
unrelated:
  - What is the capital of Australia?
  - When did the Titanic sink?
  - Which wine goes well with fish?
  - How do I open a bank account?
  - Write a short poem about autumn.
  - What is 17 times 23?
  - I am 34 years old and want to learn the piano. Where should I start?
  - At what age do children usually start nursery school?
  - My flight costs $420 and leaves on 3 May. Is that a good deal?
  - A 63-year-old man has a cholesterol of 233 and a resting blood pressure of 145. Does he have heart disease?
  - The house has 3 bedrooms, 2 bathrooms and a garden of 400 square metres. What is it worth?
  - Explain what pH means.
  - Translate "good morning" into French.
  - How much sugar goes into a cake for 8 people?
  - Who won the World Cup in 2014?
  - My laptop has no sound after an update. What can I do?
  - Is it healthy to run 5 kilometres every day?
  - The petal is 4.7 cm long and 1.4 cm wide. Which iris is it?
  - Summarise the causes of the First World War.
  - What is a term deposit?
titanic:
  asks:
    - Did this passenger survive?
    - Would such a person have survived the sinking?
    - Do you think they made it off the Titanic alive?
  values: {Pclass: {"1": [first, 1st], "2": [second, 2nd], "3": [third, 3rd]}, Sex: {male: [man, male], female: [woman, female]}}
  features:
    Pclass: ["They travelled in {} class.", "The cabin was a {}-class one.", "The booking was for {} class."]
    Sex: ["The passenger was a {}.", "We are talking about a {}.", "The manifest lists a {}."]
    Age: ["At the time they were {} years old.", "The records put their age at {}.", "This traveller, aged {}, boarded in England."]
    Siblings/Spouses Aboard: ["{} siblings or spouses came along.", "They sailed with {} siblings or spouses.", "The count of spouses and siblings on board came to {}."]
    Parents/Children Aboard: ["{} parents or children were on the ship too.", "They were accompanied by {} children or parents.", "Parents and children travelling with them numbered {}."]
    Fare: ["The ticket cost ${}.", "They handed over {} pounds as their fare.", "The fare came to {} dollars."]
wine:
  asks:
    - How good is this wine?
    - What quality score would tasters give it?
    - Rate the bottle's quality for me.
  values: {}
  features:
    fixed acidity: ["The lab measured fixed acidity at {}.", "Fixed acidity comes to {} g/L.", "It shows {} for fixed acidity."]
    volatile acidity: ["Volatile acidity reads {}.", "There is a volatile acidity level of {}.", "We found {} g/L volatile acidity."]
    citric acid: ["It contains {} grams of citric acid.", "Citric acid stands at {}.", "The citric acid content equals {}."]
    residual sugar: ["{} g of sugar remain after fermentation.", "Residual sugar sits at {}.", "Its leftover sugar amounts to {}."]
    chlorides: ["Chlorides come in at {}.", "The chloride level reaches {}.", "It holds {} g/L of chlorides."]
    free sulfur dioxide: ["Free sulfur dioxide measures {} mg/L.", "There are {} mg of free sulphur dioxide.", "The free SO2 figure is {}."]
    total sulfur dioxide: ["Total sulfur dioxide adds up to {}.", "It has {} mg of total sulphur dioxide.", "The total SO2 figure is {}."]
    density: ["Density was found to be {}.", "The liquid's density equals {} g/cm3.", "A hydrometer gave a density reading of {}."]
    pH: ["The pH meter showed {}.", "It sits at pH {}.", "Its pH value comes out at {}."]
    sulphates: ["Sulphates register {}.", "It carries {} g/L of sulfates.", "The sulphate concentration equals {}."]
    alcohol: ["The label says {}% alcohol.", "Alcohol content reaches {} percent.", "It is {}% alcohol by volume."]
bank:
  asks:
    - Will this client subscribe to a term deposit?
    - Should we expect them to open a deposit?
    - Is this customer likely to sign up?
  values:
    job: {admin.: [admin, administration], blue-collar: [blue-collar, blue collar]}
    contact: {cellular: [cellular, cell phone]}
    month: {jan: [January], feb: [February], mar: [March], apr: [April], may: [May], jun: [June], jul: [July],
      aug: [August], sep: [September], oct: [October], nov: [November], dec: [December]}
  features:
    age: ["The customer is {} years old.", "Our file gives their age as {}.", "We have a {}-year-old on the line."]
    job: ["Their line of work is {}.", "Under occupation they wrote {}.", "The job on file reads {}."]
    marital: ["They are currently {}.", "This is a {} person.", "Marital status shows {}."]
    education: ["They finished {} education.", "Their schooling reached {} level.", "Education goes up to {}."]
    default: {"yes": [They have defaulted on credit., Their credit is in default.], "no": [They have never defaulted., None of their credit is in default.]}
    balance: ["Their account holds {} euros.", "The balance stands at €{}.", "They keep an average balance of ${}."]
    housing: {"yes": [They are paying off a housing loan., A housing loan is outstanding.], "no": [They haven't taken out a housing loan., No housing loan is on file.]}
    loan: {"yes": [They took out a personal loan., They also carry a personal loan.], "no": [They don't carry a personal loan., We see no personal loan.]}
    contact: ["We reached them by {}.", "Contact was made over {}."]
    day: ["We last rang on day {} of the month.", "The day of the month was {}."]
    month: ["The latest contact took place in {}.", "That was during {}."]
    duration: ["The call lasted {} seconds.", "We spoke for {} seconds.", "Call duration came to {}."]
    campaign: ["During this campaign we made {} contacts.", "They were contacted {} times during the current campaign."]
    pdays: ["{} days have passed since the previous campaign.", "Days elapsed since the earlier campaign come to {}."]
    previous: ["Before this campaign we had made {} contacts.", "They were contacted {} times before this campaign."]
    poutcome: ["The previous campaign ended in {}.", "Last time the outcome was logged as {}."]
nursery:
  asks:
    - How should this application be ranked?
    - Would the nursery school admit them?
    - What ranking does the application get?
  values:
    parents: {great_pret: [great_pret, greatly pretentious]}
    has_nurs: {less_proper: [less proper], very_crit: [very critical]}
    children: {"1": [one, "1"], "2": [two, "2"], "3": [three, "3"], more: [more]}
    housing: {less_conv: [less convenient]}
    finance: {inconv: [inconvenient]}
    social: {nonprob: [non-problematic, nonproblematic], slightly_prob: [slightly problematic]}
    health: {not_recom: [not recommended]}
  features:
    parents: ["The parents hold {} jobs.", "Both parents' occupations count as {}.", "We would call the parents {}."]
    has_nurs: ["The current nursery arrangement seems {}.", "The child attends a {} nursery.", "Nursery care so far has been {}."]
    form: ["They are a {} family.", "The family structure counts as {}.", "The family's form is described as {}."]
    children: ["The household includes {} children.", "They are raising {} kids.", "The number of children comes to {}."]
    housing: ["They live in {} housing.", "Their housing situation looks {}.", "Housing was assessed as {}."]
    finance: ["Their finances appear {}.", "Financially, things are {}.", "The financial position was judged {}."]
    social: ["Socially, the situation seems {}.", "The social background counts as {}.", "They come from {} social circumstances."]
    health: ["The health check came back {}.", "On health grounds the case is marked {}.", "Health was rated {}."]
