"""The characteristic strength of ready-mixed C25 concrete, with and without the JCSS prior."""

import tailmix as tm

tm.enable_compilation_cache()

prior = tm.NormalGamma.from_jcss(m=3.65, n=3, s=0.12, v=10)  # describes ln(strength in MPa)
tests = [36.2, 41.5, 33.9, 38.8, 44.1]  # made up for this example

values = {
    "prior alone": tm.characteristic_value([], lognormal=True, prior=prior),
    "tests alone": tm.characteristic_value(tests, lognormal=True),
    "prior and tests": tm.characteristic_value(tests, lognormal=True, prior=prior),
}
for name, value in values.items():
    print(f"5% value, {name}: {value:.1f} MPa")
