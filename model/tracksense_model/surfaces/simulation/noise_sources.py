"""Cabin sounds other than road noise. Each call draws new random parameters.

A `NoiseSource` returns float32 samples of unit RMS, shape (sample_count,). `BACKGROUNDS` are complete
signals for a stationary car. `OVERLAYS` are mixed into a run, and may be silent between events.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from tracksense.array_types import Float32Array
from tracksense_model.surfaces.simulation.signals import (
    build_band_pass,
    compute_decay,
    compute_sine_window,
    count_samples,
    draw_log_uniform,
    filter_samples,
    generate_band_noise,
    generate_equalizer,
    generate_gain_envelope,
    generate_white_noise,
    interpolate_knots,
    mix_into,
    normalize_rms,
    scatter_events,
    synthesize_impact,
    synthesize_tone,
)

type NoiseSource = Callable[[Generator, int], Float32Array]


def generate_broadband_noise(rng: Generator, sample_count: int) -> Float32Array:
    """Generate stationary noise with a random spectrum, such as a fan or rain."""
    low_hz = draw_log_uniform(rng, 15, 300)
    band_pass, equalizer = (
        build_band_pass(low_hz, min(9000, low_hz * draw_log_uniform(rng, 2, 100))),
        generate_equalizer(rng, 5),
    )
    noise = filter_samples(generate_white_noise(rng, sample_count), lambda hz: band_pass(hz) * equalizer(hz))
    return normalize_rms(
        noise * generate_gain_envelope(rng, sample_count, rng.uniform(0.3, 4), rng.uniform(0, 2))
    )


def _add_noise_floor(rng: Generator, samples: Float32Array, max_noise_rms: float = 0.5) -> Float32Array:
    return normalize_rms(
        normalize_rms(samples)
        + draw_log_uniform(rng, 0.02, max_noise_rms) * generate_broadband_noise(rng, len(samples))
    )


def generate_idling(rng: Generator, sample_count: int) -> Float32Array:
    """Generate an idling engine, revved in 30% of the calls."""
    rpm = rng.uniform(600, 1100) * generate_gain_envelope(rng, sample_count, 0.4, 0.1)
    if rng.random() < 0.3:
        rpm *= 1 + rng.uniform(0.5, 2) * scatter_events(
            rng, sample_count, 0.1, lambda: compute_sine_window(count_samples(rng.uniform(1, 3)))
        )
    orders = np.arange(1, 41)
    harmonics = rng.uniform(0.1, 1, len(orders)) / orders ** rng.uniform(0.7, 2)
    firing = synthesize_tone(rpm * (float(rng.choice([1.5, 2, 3])) / 60), harmonics, rng)
    valve_noise = np.maximum(firing, 0) * generate_band_noise(
        rng, sample_count, draw_log_uniform(rng, 300, 1500), 4000
    )
    return _add_noise_floor(rng, firing + draw_log_uniform(rng, 0.01, 0.4) * valve_noise, 1.5)


def _synthesize_syllable(rng: Generator, pitch_hz: float, formant_scale: float) -> Float32Array:
    sample_count = count_samples(rng.uniform(0.09, 0.5))
    pitch_contour_hz = interpolate_knots(pitch_hz * rng.uniform(0.8, 1.25, 3), sample_count)
    harmonics_hz = pitch_hz * np.arange(1, 60)
    formants_hz = formant_scale * rng.uniform([280, 850, 2200, 3200], [850, 2300, 3000, 3900])
    peaks = 1 / (1 + ((harmonics_hz[:, None] - formants_hz) / (50 + 0.04 * formants_hz)) ** 2)
    vowel = synthesize_tone(
        pitch_contour_hz,
        peaks @ [1, 0.5, 0.2, 0.1] + draw_log_uniform(rng, 0.1, 2) * (pitch_hz / harmonics_hz) ** 1.3,
        rng,
    ) * np.sqrt(compute_sine_window(sample_count))
    if rng.random() < 0.5:
        return vowel
    sample_count = count_samples(rng.uniform(0.02, 0.12))
    fricative = (
        rng.uniform(0.05, 0.4)
        * generate_band_noise(rng, sample_count, rng.uniform(1200, 5000), 8000)
        * compute_sine_window(sample_count)
    )
    return np.concatenate([fricative, vowel])


def generate_speech(rng: Generator, sample_count: int) -> Float32Array:
    """Generate two alternating voices from formant-shaped vowels and fricatives."""
    voices = [(draw_log_uniform(rng, 85, 260), rng.uniform(0.9, 1.2), rng.uniform(0.4, 1)) for _ in range(2)]
    speech, start_index, pause_s = np.zeros(sample_count, np.float32), 0, draw_log_uniform(rng, 0.1, 2)
    while start_index < sample_count:
        pitch_hz, formant_scale, gain = voices[rng.integers(2)]
        for _ in range(rng.integers(2, 14)):
            syllable = _synthesize_syllable(rng, pitch_hz, formant_scale)
            mix_into(speech, start_index, gain * rng.uniform(0.4, 1) * syllable)
            start_index += len(syllable) + count_samples(rng.exponential(0.03))
        start_index += count_samples(rng.exponential(pause_s))
    return normalize_rms(speech)


def _generate_music(rng: Generator, sample_count: int) -> Float32Array:
    beat_samples = count_samples(30 / rng.uniform(60, 170))
    scale_hz = draw_log_uniform(rng, 40, 80) * 2 ** (np.array([0, 2, 3, 5, 7, 8, 10]) / 12)
    drum_samples = [
        synthesize_impact(rng, 40, 110, 0.06),
        0.6 * generate_band_noise(rng, beat_samples, 200, 5000) * compute_decay(beat_samples, 0.05),
        0.3 * generate_band_noise(rng, beat_samples, 5000, 10000) * compute_decay(beat_samples, 0.02),
    ]
    drum_gains = rng.choice([0.0, 0.5, 1.5]) * (rng.random((8, 3)) < [0.35, 0.25, 0.8])
    music = np.zeros(sample_count, np.float32)
    for beat, start_index in enumerate(range(0, sample_count, beat_samples)):
        for drum, gain in zip(drum_samples, drum_gains[beat % 8], strict=True):
            mix_into(music, start_index, float(gain) * drum)
    for octave in (1, *rng.choice([2, 4, 8], rng.integers(1, 4))):
        length = beat_samples * int(rng.choice([1, 2, 4, 8]))
        timbre = rng.random(14) / np.arange(1, 15) ** rng.uniform(0.7, 2.5)
        envelope = (
            rng.uniform(0.3, 1)
            * compute_decay(length, draw_log_uniform(rng, 0.1, 3))
            * compute_sine_window(length) ** 0.2
        )
        notes = [
            synthesize_tone(np.full(length, octave * hz, np.float32), timbre, rng) * envelope
            for hz in scale_hz
        ]
        for start_index in range(0, sample_count, length):
            mix_into(music, start_index, notes[rng.integers(len(notes))])
    return normalize_rms(music)


def generate_radio(rng: Generator, sample_count: int) -> Float32Array:
    """Generate music, speech or both, band-limited by a loudspeaker."""
    music_gain, speech_gain = [(1, 0), (1, 0.7), (0.1, 1)][rng.integers(3)]
    program = music_gain * _generate_music(rng, sample_count) + (
        speech_gain * generate_speech(rng, sample_count) if speech_gain else 0
    )
    return normalize_rms(
        filter_samples(
            program, build_band_pass(draw_log_uniform(rng, 30, 250), draw_log_uniform(rng, 2500, 10000))
        )
    )


def generate_knocks(rng: Generator, sample_count: int) -> Float32Array:
    """Generate isolated impacts, such as a loose object in the trunk."""

    def generate_knock() -> Float32Array:
        low_hz = draw_log_uniform(rng, 50, 1500)
        return synthesize_impact(rng, low_hz, 5 * low_hz, draw_log_uniform(rng, 0.005, 0.08))

    return normalize_rms(scatter_events(rng, sample_count, draw_log_uniform(rng, 0.2, 3), generate_knock))


def generate_squeaks(rng: Generator, sample_count: int) -> Float32Array:
    """Generate stick-slip noise of trim or seals: short tones that glide around one pitch."""
    pitch_hz, max_duration_s = draw_log_uniform(rng, 400, 5000), draw_log_uniform(rng, 0.1, 1)
    timbre = rng.random(6) / np.arange(1, 7) ** rng.uniform(0.5, 2)

    def generate_squeak() -> Float32Array:
        length = count_samples(rng.uniform(0.04, max_duration_s))
        glide = interpolate_knots(pitch_hz * rng.uniform(0.8, 1.25, 4), length)
        return (
            synthesize_tone(glide, timbre, rng)
            * compute_sine_window(length)
            * generate_gain_envelope(rng, length, 0.015, 3)
        )

    return normalize_rms(scatter_events(rng, sample_count, draw_log_uniform(rng, 0.3, 4), generate_squeak))


def generate_rattles(rng: Generator, sample_count: int) -> Float32Array:
    """Generate bursts of 8 to 90 impacts per second, as from a loose part."""
    low_hz, impact_rate_hz = draw_log_uniform(rng, 250, 3000), draw_log_uniform(rng, 8, 90)
    impacts = [
        synthesize_impact(rng, low_hz, 3 * low_hz, draw_log_uniform(rng, 0.002, 0.015)) for _ in range(3)
    ]
    max_duration_s, jitter = draw_log_uniform(rng, 0.4, 4), rng.uniform(0.05, 0.7)

    def generate_burst() -> Float32Array:
        samples, start_index = np.zeros(count_samples(rng.uniform(0.15, max_duration_s)), np.float32), 0
        while start_index < len(samples):
            mix_into(samples, start_index, rng.uniform(0.2, 1) * impacts[rng.integers(3)])
            start_index += count_samples(rng.uniform(1 - jitter, 1 + jitter) / impact_rate_hz)
        return samples * np.sqrt(compute_sine_window(len(samples)))

    return normalize_rms(scatter_events(rng, sample_count, draw_log_uniform(rng, 0.15, 1), generate_burst))


def generate_noise_bursts(rng: Generator, sample_count: int) -> Float32Array:
    """Generate windowed band noise, such as passing vehicles or wind gusts."""

    def generate_burst() -> Float32Array:
        length, low_hz = count_samples(draw_log_uniform(rng, 0.1, 4)), draw_log_uniform(rng, 60, 2000)
        return generate_band_noise(rng, length, low_hz, 3 * low_hz) * np.square(compute_sine_window(length))

    return normalize_rms(scatter_events(rng, sample_count, draw_log_uniform(rng, 0.05, 0.3), generate_burst))


def generate_door_noise(rng: Generator, sample_count: int) -> Float32Array:
    """Generate doors that unlatch and close, with a warning chime in 40% of the calls."""

    def generate_door_event() -> Float32Array:
        samples = np.zeros(count_samples(4), np.float32)
        mix_into(samples, 0, 0.2 * synthesize_impact(rng, 600, 4000, 0.015))
        slam_index = count_samples(rng.uniform(0.6, 3))
        mix_into(samples, slam_index, synthesize_impact(rng, 20, 180, rng.uniform(0.05, 0.15)))
        mix_into(samples, slam_index, rng.uniform(0.2, 1) * synthesize_impact(rng, 300, 3500, 0.02))
        return samples

    samples = normalize_rms(
        scatter_events(rng, sample_count, draw_log_uniform(rng, 0.05, 0.4), generate_door_event)
    )
    if rng.random() < 0.4:
        period = count_samples(rng.uniform(0.3, 1.2))
        chime = synthesize_tone(np.full(period, draw_log_uniform(rng, 500, 2500), np.float32), [1, 0.2], rng)
        samples += rng.uniform(0.1, 1) * np.resize(chime * compute_decay(period, 0.15), sample_count)
    return _add_noise_floor(rng, samples)


def generate_handling_noise(rng: Generator, sample_count: int) -> Float32Array:
    """Generate the noise of carrying the recorder: footsteps, friction on the microphone and impacts."""
    footsteps, start_index, stride_s = np.zeros(sample_count, np.float32), 0, rng.uniform(0.4, 0.8)
    while start_index < sample_count:
        mix_into(footsteps, start_index, rng.uniform(0.4, 1) * synthesize_impact(rng, 25, 300, 0.04))
        start_index += count_samples(stride_s * rng.uniform(0.9, 1.1))
    friction_noise = generate_broadband_noise(rng, sample_count) * generate_gain_envelope(
        rng, sample_count, draw_log_uniform(rng, 0.05, 0.6), rng.uniform(4, 10)
    )
    components = (normalize_rms(footsteps), normalize_rms(friction_noise), generate_knocks(rng, sample_count))
    return _add_noise_floor(
        rng, np.sum([draw_log_uniform(rng, 0.1, 1) * part for part in components], axis=0)
    )


def generate_machinery_noise(rng: Generator, sample_count: int) -> Float32Array:
    """Generate factory noise: motor harmonics, a periodic press or valve, and power tools."""
    samples = generate_broadband_noise(rng, sample_count)
    for _ in range(rng.integers(1, 4)):
        pitch_hz = draw_log_uniform(rng, 25, 900) * generate_gain_envelope(
            rng, sample_count, 2, draw_log_uniform(rng, 0.005, 0.2)
        )
        samples += draw_log_uniform(rng, 0.1, 1.5) * synthesize_tone(pitch_hz, rng.random(16) ** 4, rng)
    period = count_samples(draw_log_uniform(rng, 0.08, 3))
    stroke = normalize_rms(compute_decay(period, draw_log_uniform(rng, 0.01, 0.4)))
    samples += (
        draw_log_uniform(rng, 0.05, 1.5)
        * np.resize(stroke, sample_count)
        * generate_broadband_noise(rng, sample_count)
    )
    return normalize_rms(samples + draw_log_uniform(rng, 0.03, 0.7) * generate_rattles(rng, sample_count))


def _add_parked_car_noise(source: NoiseSource) -> NoiseSource:
    def generate_mixture(rng: Generator, sample_count: int) -> Float32Array:
        engine = (
            draw_log_uniform(rng, 0.1, 2) * generate_idling(rng, sample_count) if rng.random() < 0.5 else 0
        )
        return _add_noise_floor(rng, source(rng, sample_count) + engine)

    return generate_mixture


BACKGROUNDS: dict[str, NoiseSource] = {
    "hush": generate_broadband_noise,
    "idling": generate_idling,
    "talk": _add_parked_car_noise(generate_speech),
    "radio": _add_parked_car_noise(generate_radio),
    "doors": generate_door_noise,
    "handling": generate_handling_noise,
    "machinery": generate_machinery_noise,
}

OVERLAYS: dict[str, NoiseSource] = {
    "squeaks": generate_squeaks,
    "rattles": generate_rattles,
    "knocks": generate_knocks,
    "passing": generate_noise_bursts,
    "talk": generate_speech,
    "radio": generate_radio,
}
