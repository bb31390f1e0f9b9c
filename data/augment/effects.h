// Changes to a waveform at kSampleRate. None alters its length or moves its speech in time.
#pragma once

#include <span>
#include <vector>

namespace shardvox::data {

/// The mean square of the samples.
double power(std::span<const float> samples);

void amplify(std::span<float> samples, double decibels);

/// Adds `noise`, which is as long, so that the ratio of their powers is `snr_db`. Silent noise adds
/// nothing.
void add_noise(std::span<float> speech, std::span<const float> noise, double snr_db);

/// Convolves with a room's impulse response, whose peak is taken as the direct sound, and restores
/// the power.
void reverberate(std::span<float> samples, std::span<const float> response);

/// Keeps the band from 300 to 3,400 Hz.
void pass_telephone_band(std::span<float> samples);

/// The level of the loudest 20 ms, in dB below full scale, without any constant offset.
double loudest_level(std::span<const float> samples);

}  // namespace shardvox::data
