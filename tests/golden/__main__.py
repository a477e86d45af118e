import json

from tests import golden

features, scores = golden.features(), golden.scores()
lines = [
    f"{json.dumps(name)}: {json.dumps({'features': features[name], 'log_odds': scores[name]})}"
    for name in features
]
golden.PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
