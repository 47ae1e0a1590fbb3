"""Continues a text greedily with a Transformers model, and can compare that with its own tokens."""

import argparse

import transformers as hf

import tallow

DTYPES = ("float32", "float16", "bfloat16")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", choices=DTYPES, default="float32", type=str.lower)
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate")
    parser.add_argument("--length", type=int, default=128, help="positions in the cache")
    parser.add_argument("--save", metavar="FOLDER", help="keep the generator there")
    parser.add_argument("--check", action="store_true", help="compare with Transformers' tokens")
    options = parser.parse_args()

    tokenizer = hf.AutoTokenizer.from_pretrained(options.model)
    model = hf.AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    generator = tallow.compile_generator(model, max_length=options.length)
    if options.save:
        generator.save(options.save, tokenizer=tokenizer)

    arguments = {**tokenizer(options.prompt, return_tensors="pt"), "do_sample": False}
    [tokens] = generator.generate(**arguments, max_new_tokens=options.tokens).tolist()
    print(tokenizer.decode(tokens))
    if not options.check:
        return 0
    [expected] = model.generate(**arguments, max_new_tokens=options.tokens).tolist()
    print("Transformers gives", "the same." if tokens == expected else tokenizer.decode(expected))
    return int(tokens != expected)


if __name__ == "__main__":
    raise SystemExit(main())
