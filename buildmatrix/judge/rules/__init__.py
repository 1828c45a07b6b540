"""The statistical rules that turn noisy values into a verdict. They know nothing of benchmarks or builds."""
