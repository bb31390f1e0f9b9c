import json
import random
import subprocess
from pathlib import Path

from tokenizers import Tokenizer

TEXTS = [
    "Open the gate, please; it's 10:45 and they'RE 1234567 late!",
    "  two  spaces,\ta tab,\r\n\n  and a trailing one ",
    "今天天气很好，我们去公园吧。こんにちは、世界！ 안녕하세요",
    "Größe naïve cafe\u0301 ﬁn Ångström İstanbul",
    "مرحبا بالعالم ١٢٣ שלום नमस्ते दुनिया สวัสดี Привет, мир",
    "👩‍👩‍👧 🇩🇪 ½ ² \u00a0\u3000\u2028\u0085\u200b end",
    "<|im_start|>user\nsay <|im_end|> and <|endoftext|> <think>x  <mask>  y",
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa ▁ <0x41>",
    "",
]


def assert_same_tokens(path: Path, scratch: Path) -> None:
    rng = random.Random(0)
    pieces = [text[i : i + rng.randint(1, 12)] for text in TEXTS for i in range(len(text))]
    texts = TEXTS + ["".join(rng.choices(pieces, k=6)) for _ in range(1000)]
    (scratch / "texts.json").write_text(json.dumps(texts))
    ours = json.loads(
        subprocess.check_output(
            ["shardvox-probe", "tokens", path, scratch / "texts.json"], timeout=60
        )
    )
    tokenizer = Tokenizer.from_file(str(path))
    for text, result in zip(texts, ours, strict=True):
        tokenizer.encode_special_tokens = False
        assert result["special"] == tokenizer.encode(text, add_special_tokens=False).ids, text
        tokenizer.encode_special_tokens = True
        assert result["plain"] == tokenizer.encode(text, add_special_tokens=False).ids, text
        assert result["decoded"] == tokenizer.decode(result["plain"]), text
