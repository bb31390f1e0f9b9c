#include "workflows/train/epochs.h"

namespace shardvox::asr {

data::DataConfig Epochs::Stretch::config() const {
  return {.batch_size = batch_size,
          .batch_seconds = batch_seconds,
          .shuffle = shuffle,
          .length_window = length_window};
}

data::Epoch Epochs::make(int64_t number) const {
  if (number != recut_epoch_)
    return {pool_, config_.data, static_cast<std::uint64_t>(config_.seed), number};
  data::Epoch epoch(pool_, earlier_.front().config(), earlier_.front().seed, number);
  for (std::size_t i = 0; i < earlier_.size(); ++i) {
    const bool is_last = i + 1 == earlier_.size();
    epoch.rebatch_after(earlier_[i].batches, is_last ? config_.data : earlier_[i + 1].config());
  }
  return epoch;
}

std::shared_ptr<const data::Epoch> Epochs::operator[](int64_t number) const {
  if (!last_.second || last_.first != number)
    last_ = {number, std::make_shared<const data::Epoch>(make(number))};
  return last_.second;
}

bool Epochs::next_has_same_size(int64_t number) const {
  return config_.data.batch_size > 0 && number != recut_epoch_ && number + 1 != recut_epoch_;
}

Json Epochs::state() const {
  return earlier_.empty() ? Json() : Json{{"epoch", recut_epoch_}, {"earlier", earlier_}};
}

train::Position Epochs::resume(const train::Resumption& from) {
  train::Position position = from.position;
  earlier_.clear();
  if (!from.state.is_null() && from.state.at("epoch") == position.epoch)
    from.state.at("earlier").get_to(earlier_);
  if (position.batch > 0) {
    const JsonObject stored(from.settings, "the checkpoint's settings");
    const Stretch before{position.batch,
                         stored.get<int64_t>("seed"),
                         stored.get<int64_t>("data.batch_size"),
                         stored.get<double>("data.batch_seconds"),
                         stored.get<bool>("data.shuffle"),
                         stored.get<int64_t>("data.length_window")};
    const data::DataConfig& data = config_.data;
    const Stretch now{position.batch,     config_.seed, data.batch_size,
                      data.batch_seconds, data.shuffle, data.length_window};
    if (before != now) {
      earlier_.push_back(before);
      position.batch = 0;
    }
  }
  recut_epoch_ = earlier_.empty() ? -1 : position.epoch;
  last_ = {};
  return position;
}

}  // namespace shardvox::asr
