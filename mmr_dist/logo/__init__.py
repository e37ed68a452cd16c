"""2DPCA and SVM ensembles."""
