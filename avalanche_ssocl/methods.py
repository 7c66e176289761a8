"""Our methods by name. Nothing is imported until one is used."""

METHODS = {
    "ssocl": "avalanche_ssocl.strategies.ssocl:SSOCLStrategy",
    "ssocl-fast": "avalanche_ssocl.strategies.fast:FastSSOCLStrategy",
    "emp-ssl": "avalanche_ssocl.strategies.empssl:EMPSSLStrategy",
    "minred": "avalanche_ssocl.strategies.minred:MinRedStrategy",
    "simsiam": "avalanche_ssocl.strategies.minred:SimSiamStrategy",
    "scale": "avalanche_ssocl.strategies.scale:SCALEStrategy",
    "replay": "avalanche_ssocl.strategies.replay:ReplayStrategy",
    "lump": "avalanche_ssocl.strategies.lump:LUMPStrategy",
    "cla-e": "avalanche_ssocl.strategies.cla:CLAEStrategy",
    "cla-r": "avalanche_ssocl.strategies.cla:CLARStrategy",
    "slda": "avalanche_ssocl.strategies.slda:SLDAStrategy",
    "ridge": "avalanche_ssocl.strategies.ridge:RidgeStrategy",
    "softmax": "avalanche_ssocl.strategies.softmax:OnlineSoftmaxStrategy",
    "remind": "avalanche_ssocl.strategies.remind:REMINDStrategy",
}
"""A line here makes a method known to the command line, the package and the contract tests."""

PRETRAINING_METHODS = {
    "supervised": "avalanche_ssocl.pretraining.methods:SUPERVISED",
    "supervised-lt": "avalanche_ssocl.pretraining.methods:SUPERVISED_LT",
    "supervised-sa": "avalanche_ssocl.pretraining.methods:SUPERVISED_SA",
    "moco-v2": "avalanche_ssocl.pretraining.methods:MOCO_V2",
    "barlow-twins": "avalanche_ssocl.pretraining.methods:BARLOW_TWINS",
    "swav": "avalanche_ssocl.pretraining.methods:SWAV",
    "simsiam": "avalanche_ssocl.pretraining.methods:SIMSIAM",
    "mcc": "avalanche_ssocl.pretraining.methods:MCC",
}
