import pytest

from mmr_dist.data.names.matching import LabelIndex
from mmr_dist.data.names.merging import merge_labels, merge_makes


def merge(*labels):
    return merge_labels(dict.fromkeys(labels, 1), {})


@pytest.mark.parametrize(
    "labels",
    [
        ("vw_polo", "VOLKSWAGEN POLO", "Volkswagen_Polo 1.2 TSI Match 5dr", "VW POLO SE", "V.W. Polo 1,4 3 door"),
        ("Citroën AX", "CITROEN_AX 1.0 DEBUT", "citroen ax gt"),
        ("bmw3", "BMW 3 SERIES", "BMW 320D M SPORT", "BMW 3er", "BMW Serie 3", "BMW 3 Series 318i SE"),
        ("Mercedes C-Class", "MERCEDES-BENZ C220 CDI", "Mercedes Benz C 200 Kompressor", "MB C-Klasse"),
        ("peugeot306", "PEUGEOT 306 LX HDI", "Peugeot 306 5-door", "PEUGEOT 306 HATCHBACK"),
        ("vw_golf3", "VW Golf Mk3", "Volkswagen Golf III 1.8", "VW GOLF MK 3 GTI"),
        ("Mazda 3", "MAZDA MAZDA3", "mazda3 sport"),
        ("Range Rover Evoque", "LAND ROVER RANGE ROVER EVOQUE 2.0 TD4", "Land-Rover Range Rover Evoque HSE"),
        ("Audi A4", "AUDI A4 S LINE TDI", "audi a 4", "AUDI A4 2.0T QUATTRO"),
        ("Vauxhall Astra", "OPEL ASTRA 16V", "VAUXHALL ASTRA CLUB"),
        ("Audi A3", "AUDI A3 35 TFSI"),
        ("Nissan Qashqai", "NISSAN QASHQAI N-CONNECTA"),
        ("Volvo V40", "VOLVO V40 D2"),
        ("Toyota Aygo", "TOYOTA AYGO X-PLAY"),
        ("VW Golf", "VW GOLF 5 DRS", "VW GOLF 5 SPEED", "VW GOLF 4 MOTION"),
        ("Range Rover Sport", "RANGE ROVER SPT HSE"),
        ("Škoda Fabia", "SKODA FABIA"),
    ],
)
def test_spellings_of_one_model_merge(labels):
    assert len(set(merge(*labels).values())) == 1


def test_different_models_never_merge():
    labels = """VW Golf, VW Polo, VW Golf Plus, VW ID.3, VW ID.4, BMW 3 Series, BMW 5 Series, BMW M3, BMW X3, BMW i3,
        BMW 3 Series Wagon, Range Rover, Range Rover Evoque,
        Range Rover Sport, Land Rover Discovery, Rover 25, Rover 75,
        Land Rover Discovery Sport, Tesla Model S, Tesla Model X, Tesla Model 3, Fiat 500, Fiat 500L, Fiat 500 X,
        fiat_punto, fiat_punto_new, Fiat Grande Punto, renault_megane, renault_megane_coupe, Renault Megane Scenic,
        Peugeot 208, Peugeot 2008, Audi TT, Audi TT RS, Audi TTS, Audi RS 4, Audi RS 6, Audi S4 Sedan 2007,
        Audi S4 Sedan 2012, Toyota Yaris, Toyota Yaris Cross, Citroen C4, Citroen C4 Picasso, Mercedes S-Class,
        Mercedes E 220, Mercedes GLS, Mercedes GL, Mazda CX-3, Mazda CX-5, Saab 9-3, Saab 9-5, Ford Ka, Ford Ka+,
        Ford C-Max, Ford S-Max, Jaguar F-Type, Jaguar F-Pace, Jaguar E-Pace, Honda CR-V, Honda CR-Z, Hyundai Ioniq 5,
        Hyundai Ioniq 6, Hyundai Sonata Sedan 2012, Hyundai Sonata Hybrid Sedan 2012, Opel, Vauxhall, can, can s,
        Mini Cooper, Mini Cooper S Countryman, Suzuki SX4, Suzuki SX4 S-Cross, Mercedes AMG C 63, Mercedes AMG SL 55,
        Audi e-tron, Audi e-tron GT, Toyota Aygo, Toyota Aygo X"""
    names = [label.strip() for label in labels.split(",")]
    assert merge(*names) == {name: name for name in names}


def test_merged_class_is_named_without_suffixes():
    assert set(merge("FORD KA 1.3 STYLE", "FORD KA 1.3").values()) == {"FORD KA"}


def test_unlisted_trim_level_merges_when_several_makes_share_it():
    assert merge("Ford Ka", "Ford Ka Zing")["Ford Ka Zing"] == "Ford Ka Zing"
    assert merge("Ford Ka", "Ford Ka Zing", "VW Polo", "VW Polo Zing")["Ford Ka Zing"] == "Ford Ka"


def test_twin_makes_merge_only_when_they_share_a_class():
    counts = {"VW": 1, "VOLKSWAGEN": 2, "Opel": 1, "Vauxhall": 3}
    assert set(merge_makes(counts, []).values()) == {"VOLKSWAGEN", "Opel", "Vauxhall"}
    assert set(merge_makes(counts, [{"Opel", "Vauxhall"}]).values()) == {"VOLKSWAGEN", "Vauxhall"}


@pytest.mark.parametrize(
    ("text", "labels", "makes"),
    [
        ("FIAT PUNTO 1.2 ACTIVE", {"fiat_punto", "fiat_punto_new"}, {"fiat"}),
        ("Fiat Punto 2004", {"fiat_punto", "fiat_punto_new"}, {"fiat"}),
        ("fiat_punto_new", {"fiat_punto_new"}, {"fiat"}),
        ("VOLKSWAGEN GOLF DRIVER", {"vw_golf3"}, {"vw"}),
        ("GOLF 1.6", {"vw_golf3"}, set()),
        ("VOLKSWAGEN GOLF PLUS", set(), {"vw"}),
        ("VOLKSWAGEN TIGUAN", set(), {"vw"}),
        ("RENAULT MEGANE", {"renault_megane", "renault_megane_coupe"}, {"renault"}),
        ("Renault Mégane Coupé", {"renault_megane_coupe"}, {"renault"}),
        ("RANGE ROVER EVOQUE", set(), {"Land Rover"}),
        ("ARVO LYNX 1.6 SE", {"lynx"}, {"Arvo"}),
        ("DACIA SANDERO", set(), set()),
    ],
)
def test_name_matches_every_label_that_it_may_mean(text, labels, makes):
    prefixed = ("fiat_punto", "fiat_punto_new", "vw_golf3", "renault_megane", "renault_megane_coupe")
    index = LabelIndex(
        {label: label.split("_")[0] for label in prefixed} | {"Range Rover": "Land Rover", "lynx": "Arvo"}
    )
    assert index.match_name(text)[:2] == (labels, makes)
