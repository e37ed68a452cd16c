import pytest

from mmr_dist.vehicle.taxonomy import Claim, LabelTaxonomy
from tests.vehicle.factories import TAXONOMY


@pytest.mark.parametrize("typed", ["vw_polo", "VW Polo", " vw  POLO ", "vwpolo", "Vw-Polo", "VW\u00a0Polo"])
def test_case_spaces_and_underscores_do_not_matter(typed):
    assert TAXONOMY.resolve_claim(typed) == Claim(models={"vw_polo"})


def test_a_name_may_be_a_make_a_registration_or_nothing():
    assert TAXONOMY.resolve_claim("Ford") == Claim(makes={"ford"})
    assert TAXONOMY.resolve_claim("volkswagen") == Claim(makes={"vw"})
    assert TAXONOMY.resolve_claim("PUNTO") == Claim(models={"fiat_punto", "fiat_punto_new"})
    assert TAXONOMY.resolve_claim("dacia_logan") == TAXONOMY.resolve_claim("") == Claim()


def test_register_names_resolve_without_a_table():
    assert TAXONOMY.resolve_claim("VOLKSWAGEN POLO 1.2 TSI SE") == Claim(models={"vw_polo"})
    assert TAXONOMY.resolve_claim("FIAT PUNTO") == Claim(models={"fiat_punto", "fiat_punto_new"})
    assert TAXONOMY.resolve_claim("fiat_punto_new") == Claim(models={"fiat_punto_new"})
    assert TAXONOMY.resolve_claim("VW TIGUAN") == Claim(makes={"vw"}, has_untrained_model=True)


def test_a_registration_keeps_the_labels_that_were_not_trained():
    assert TAXONOMY.resolve_claim("Golf") == Claim(models={"vw_golf"}, untrained={"vw_golf_8"})
    assert TAXONOMY.untrained_labels == ["vw_golf_8"]


def test_a_registration_spelled_like_a_label_adds_to_it():
    taxonomy = LabelTaxonomy(TAXONOMY.make_by_model, (("Fiat Punto", "fiat_punto_new"),))

    assert taxonomy.resolve_claim("FIAT PUNTO").models == {"fiat_punto", "fiat_punto_new"}


def test_a_label_without_its_make_is_found_with_it_too():
    assert LabelTaxonomy({"Polo": "VW", "Ka": None}).resolve_claim("vw polo").models == {"Polo"}


def test_a_label_that_holds_a_separator_is_not_split():
    assert LabelTaxonomy({"Golf, Mk3": None}, (("1H", "golf, mk3"),)).resolve_claim("1h") == Claim(models={"Golf, Mk3"})


def test_claims_cover_synonymous_makes_and_unrecognized_trim_levels():
    taxonomy = LabelTaxonomy({"vw_polo": "vw", "vw_polo_zing": "vw", "golf": "Volkswagen"})
    assert taxonomy.resolve_claim("VW").makes == {"vw", "Volkswagen"}
    assert taxonomy.resolve_claim("VW POLO").models == {"vw_polo", "vw_polo_zing"}
