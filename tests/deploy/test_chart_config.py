"""A config keeps its meaning when Helm has sorted its keys."""

import json

from rollcast_common.envs.spec import match_policy
from support.configs import config, refusal
from support.paths import DEPLOY
from support.programs import documents, run


def helm_config(policies):
    values = json.dumps({"config": {"policies": policies}})
    images = "--set=learner.image=learner,actors.image=actor"
    chart = documents(
        run("helm", "template", "a", DEPLOY / "helm/rollcast", images, "-f-", text=values)
    )
    (files,) = [one["data"] for one in chart if "run.yaml" in one.get("data", {})]
    return files["run.yaml"]


def test_the_narrowest_pattern_wins_after_helm_has_sorted_the_policies():
    patterns = {"boss": "adversary_0", "some": "agent_[0-3]", "rest": "agent_[4-7]"}
    patterns |= {"hunters": "adversary_*", "everyone_else": "*"}
    file = helm_config({name: {"agents": pattern} for name, pattern in patterns.items()})
    assert file.index("everyone_else") < file.index("hunters")
    spec = config("--env", "CartPole-v1", file=file).env_spec()
    agents = ("adversary_0", "agent_1", "agent_5", "adversary_1", "agent_9")
    assert [match_policy(spec.policies, agent) for agent in agents] == list(patterns)


def test_policies_whose_order_matters_keep_it_and_are_refused_under_helm():
    policies = {"reds": {"agents": "red_*"}, "leaders": {"agents": "*_0"}}
    assert list(config(file=json.dumps({"policies": policies})).policies) == ["reds", "leaders"]
    assert "leaders (*_0) and reds (red_*)" in refusal(file=helm_config(policies))
