"""Model-written lists of general English words. They are the same for every schema."""

from reticent.experts.words import FUNCTION_WORDS, MEN, WOMEN


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _phrases(text: str) -> tuple[tuple[str, ...], ...]:
    """The longest first."""
    return tuple(sorted((tuple(part.split()) for part in text.split("|")), key=len, reverse=True))


Phrases = tuple[tuple[str, ...], ...]

HE, SHE = _words("he his him himself"), _words("she her hers herself")
MALE = frozenset(MEN[:-1]) | _words("guy gent bloke lad chap fellow fella dude mr sir")
FEMALE = frozenset(WOMEN[:-1]) | _words("gal lass mrs ms miss madam")
# These name something else, and imply a sex.
HE_NOUNS = _words("widower businessman salesman policeman fireman househusband")
SHE_NOUNS = _words("widow waitress actress businesswoman saleswoman policewoman housewife")
PEOPLE = (
    MALE
    | FEMALE
    | _words(
        """person individual someone somebody customer cust client patient pt applicant employee member
        user subscriber passenger student borrower adult"""
    )
)
GROUPS = _words("men women people couple patients customers applicants employees passengers respectively")
RELATIVES = _words(
    """husband wife spouse partner boyfriend girlfriend fiance fiancee mother father mom mum dad parent
    parents son daughter brother sister uncle aunt cousin grandmother grandfather grandma grandpa friend
    neighbour neighbor colleague coworker boss manager supervisor landlord roommate flatmate"""
)

DENIALS = _phrases(
    """no | not | non | none | never | without | neither | nor | lacks | lacking | denies | denied | nil
    | nobody | nothing | cannot | dont | doesnt | didnt | isnt | wasnt | hasnt | havent | arent
    | rather than | instead of | other than | free of | negative for | ruled out"""
)
ENDINGS = _phrases(
    """no longer | used to | quit | stopped | gave up | former | formerly | ex | dropped | cancelled
    | canceled | declined | refused | lost"""
)
LATER_DENIALS = _phrases(
    """ruled out | backed out | pulled out | dropped out | fell through | absent | negative | neg | excluded
    | denied | declined | cancelled | canceled | withdrew | stopped | ended | removed | off | free
    | not present"""
)
YES, NO = _words("yes y true t 1 yep yeah present positive on"), _words("no n false f 0 none nope nil never")
UNKNOWN = _phrases(
    """unknown | missing | unsure | unclear | not known | not know | dont know | not sure | not given
    | not recorded | not stated | not available | no information | no idea | no data | tbd"""
)
HEDGES = _words("maybe perhaps possibly possible probably might suspected either almost nearly considering")
NOT_YET = _phrases("thinking about | thinking of | studying for | working towards | family history")
BOUNDS = _phrases(
    "over | under | above | below | more than | less than | fewer than | at least | at most | up to"
)
CHANGES = _words(
    "more less fewer older younger higher lower longer shorter extra another double half by additional"
)
CORRECTIONS = _phrases(
    """sorry | no wait | wait no | wait | i mean | i meant | actually | make that | make it | correction
    | oops | scratch that | or rather | typo | my mistake | my bad | should be"""
)
FOLLOW_UPS = _phrases(
    """what if | and if | but if | same | instead | what about | how about | suppose | this time | as before
    | as above"""
)
CONTINUATIONS = _words("and but now also if actually sorry no oh ok okay then with without make change")
NEW_CASES = _phrases("new case | next case | next one | another | different | someone else | start over")
CONFIRMATIONS = _phrases(
    "yes | yep | yeah | y | correct | right | ok | okay | fine | go ahead | go on | ignore | proceed"
)
BEFORE_A_CONFIRMATION = _words("that it is all sure please just looks seems then so well , .")
QUESTION_WORDS = _words(
    "will would does do did is are was can could should what who which how when where why predict estimate"
)
COMPARISONS = _words("which who compare")
ABOUT_MODELS = _phrases(
    """accurate | accuracy | trained on | training data | training set | dataset | data set | biased
    | auc | epsilon | algorithm | on average | the average | how many | what share
    | what percentage | what proportion | what fraction | calibrated"""
)
PREDICTING = _words("predict predicts prediction say says think thinks expect estimate run use ask")
IDENTIFIERS = _words(
    """id ref reference acct account app application case file ticket order invoice room bed ward branch
    mrn phone tel ext extension zip postcode number no record claim policy store site desk row"""
)
BEFORE_AN_AGE = _words("is was am are m re now turned turning just of aged age")
BEFORE_A_DURATION = _words("for over after within in last past since spent")

MONTHS = sorted(
    _words("""january february march april may june july august september october
    november december""")
)

# Each group's words name the same thing.
SYNONYMS = tuple(
    map(
        _words,
        (
            "age aged old",
            "income salary wage wages earnings earns earn earning makes making paid",
            "price cost costs fare fee charge charges bill pays paying paid payment payments",
            "duration length lasted lasting long took",
            "weight mass weighs weighing weighed",
            "height tall",
            "children child kids kid",
            "prior previous previously earlier past before",
            "former formerly ex quit stopped",
            "current currently still",
            "sex gender",
            "job occupation profession",
            "medium moderate mid",
            "amount sum",
            *(f"{month} {month[:3]}" for month in MONTHS),
        ),
    )
)

# Words that state no value, and do not say what a number counts.
PLAIN = (
    frozenset(FUNCTION_WORDS)
    | HE
    | SHE
    | PEOPLE
    | QUESTION_WORDS
    | _words(
        """i we you me us my our your them there here these those am being m re ve ll d s t w ca wo so than
        then too very just only now still again also about around roughly approx approximately some such all
        one out up off over after into within while because though yet else other same instead lot please
        pls plz thanks thx thank hi hello hey ok okay sorry quick question tell know think guess say likely
        likelihood chance chances odds probability risk risky prediction expect expected result want wants
        wanted wanting need needs needed ask asks asking asked applies applying applied req requests
        requested seeking get gets got getting go goes going gone went come comes came take takes taking
        taken keep keeps put puts spend spends spent work works working worked live lives living lived use
        uses using hold holds looking looks seems shows says reports currently usually really actually case
        type kind status level total each every time times yes no not old may might must shall"""
    )
)
