"""The words that vehicle names consist of, in lower case and without accents."""

import re


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _parse_synonyms(text: str) -> dict[str, str]:
    """Map each word of every `first=second=...` group in `text` to the group's first word."""
    return {word: group.partition("=")[0] for group in text.split() for word in group.split("=")}


# Spaces and hyphens are removed from makes of several words.
MAKES = _parse_synonyms("""
    abarth acura alfaromeo=alfa alpine astonmartin audi bentley bmw=bayerischemotorenwerke buick byd cadillac chery
    chevrolet=chevy chrysler citroen cupra dacia daewoo daf daihatsu dodge ds=dsautomobiles ferrari fiat
    ford=fordmotorcompany geely genesis gmc greatwall=gwm honda hummer hyundai infiniti isuzu iveco jaguar jeep
    kia=kiamotors lada=vaz lamborghini lancia landrover lexus lincoln lotus mahindra man maserati mazda mclaren
    mercedes=mercedesbenz=merc=benz=mb=daimlerbenz mg mini mitsubishi nissan opel peugeot polestar pontiac porsche
    proton ram renault rollsroyce rover saab scania seat skoda smart ssangyong subaru suzuki
    maruti=marutisuzuki tata=tatamotors tesla toyota vauxhall volkswagen=vw=volkswagon volvo
""")
# Makes that sell the same models under the same names, with another logo.
TWIN_MAKES = {"vauxhall": "opel", "maruti": "suzuki"}

BODIES = _parse_synonyms("""
    hatchback=hatch=liftback=schragheck sedan=saloon=limousine=berline=berlina suv coupe
    convertible=cabriolet=cabrio=roadster=spider=spyder minivan=mpv van pickup
    wagon=estate=avant=touring=tourer=sportstourer=variant=kombi=combi=sw=break=turnier=caravan=stationwagon
""")
# A name without a body usually means one of these.
DEFAULT_BODIES = _parse_words("hatchback sedan suv minivan")

GENERATIONS = _parse_synonyms("new=neu=nuevo=nuova=nouvelle old facelift 1 2=ii 3=iii 4=iv 5=v 6=vi 7=vii 8=viii 9=ix")
GENERATION_PREFIXES = _parse_words("mk mark gen generation phase")
SERIES_WORDS = _parse_words("series serie reihe er class classe klasse clase")
# The token after one of these is part of the model: Model S, Ioniq 5.
MODEL_PREFIXES = _parse_words("model ioniq atto activehybrid id type")

# Words that make a different model of the name before them: Yaris Cross, C4 Picasso.
MODEL_SUFFIXES = _parse_words("""
    evoque velar cross crossback aircross picasso cactus spacetourer verso plus sportsvan max connect custom courier
    scenic cruiser countryman clubman paceman aceman cherokee cc grand gran stepway jimny mach sportvan cargo prime
    allspace xl x
""")
# These are also trim levels, and name a model only directly after the model's name.
AMBIGUOUS_MODEL_SUFFIXES = _parse_words("plus max grand gran cc prime cargo cruiser mach xl x")
# Words that make a suffix of the short token before them: 5 door, S line, X-Play.
SUFFIX_ENDINGS = _parse_words("""
    door doors dr drs d turig turer porte portes puertas speed motion matic line play pression cite clusiv plore trend
""")
ABBREVIATIONS = {"spt": "sport", "sprt": "sport", "+": "plus"}
# Models whose name ends in a word that is otherwise a trim level.
COMPOUND_MODELS = _parse_words("""
    rangeroversport discoverysport pajerosport shogunsport monterosport outlandersport broncosport roguesport
    santafesport atlascrosssport 500l 500e ttrs tts amggt priusc priusv etrongt proacecity
""")

TRIM_WORDS = _parse_words("""
    access acenta active activ advance airdream allure ambiance ambiente ambition amg attraction authentique
    avantgarde base beats black breeze business cd cdx champion city classic club collection colour comfort
    comfortline confort cosmo cs deluxe design desire dl dx dynamic dynamique easy ecoflex econetic edge edition
    elegance eleganza elite elx emotion encore energy envoy es essence ex excel excite exclusiv exclusive executive
    expression extreme feel finesse flair flight freedom freestyle fun ghia gl gli gls glx gs gsi gt gtd gte gti gtline
    gx highline hlx hse icon iconic il impression intens invincible ixl l le life limited line lounge ls lt ltd ltz lux
    luxe luxury lx match meridian merit mia moda motion nav navi navigation play pop premier premium prestige privilege
    pro pulse pure rapide reference rn rs rt rte rxe s se sel sensation sl sli slx special spirit sport sportback
    sporting sportline sportium sr sri st standard studio style stylance sx sxi tech techline technik tekna terra
    titanium tr trend trendline twist type ultimate urban vignale visia vogue vrs vtr vxr xe xle xls xlt xr xs xse xsi
    xt zen zetec climate e sline rline stline msport tspirit fr n connecta
""")
POWERTRAIN_WORDS = _parse_words("""
    4matic 4motion 4wd 2wd 4x4 4x2 aut auto automatic automatik awd benzin benzina bluehdi bluemotion bluetec cdi cdti
    cgi crdi ctdi cvt d d4d dci di diesel dsg dtec dti duratec ecoboost ecotec efi electric fsi fwd gasoline gdi hdi hev
    hybrid i ie idtec ivtec jtd jtdm kompressor litre liter lpg man manual mhev mpi multiair multijet petrol phev
    puretech quattro rwd sdi sdrive skyactiv stronic t tce td tdci tddi tdi tfsi thp tiptronic tsi turbo valve vtec vti
    vvt vvti xdrive door doors dr drs turig porte portes puertas
""")
# Displacement, cylinders, valves, power or doors.
SPECIFICATION = re.compile(
    r"\d\.\d{1,2}[a-z\d]*|v(?:6|8|10|12)|[dt]\d|[sx]drive\d+[a-z]?"
    r"|\d{1,4}(?:v|ps|hp|bhp|kw|kwh|cv|cc|d|dr|drs|doors?|p|t|turig|i|tdi|tsi|tfsi|hdi|dci|cdi)"
)
