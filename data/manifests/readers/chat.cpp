#include "data/manifests/readers/chat.h"

#include "data/manifests/flat_record.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

constexpr std::array<std::string_view, 3> kListNames{"messages", "conversations", "conversation"};

/// Takes the messages in order, and gives the utterance what they say.
class Chat {
 public:
  explicit Chat(ParsedUtterance& utterance) : utterance_(utterance) {}

  void add_message(const JsonObject& message) {
    const bool is_sharegpt = message.has("from");  // as NeMo's are
    begin_turn(text_of(message, is_sharegpt ? "from" : "role"));
    const std::string content = is_sharegpt ? "value" : "content";
    if (!message.has(content)) return;
    if (!message.at(content).is_array()) return add_part(message, content);
    for (const JsonObject& part : message.objects(content)) add_part(part, "text");
  }

  void begin_turn(const std::string& speaker) {
    std::string role = lower_case(speaker);
    if (role == "human") role = "user";
    if (role == "gpt") role = "assistant";
    if (role != role_ && turns_.contains(role))
      throw InputError("a chat of several turns is not supported; give each turn a line");
    role_ = role;
    turns_.try_emplace(role);
  }

  void add_text(const std::string& text) {
    std::string& turn = turns_[role_];
    if (!turn.empty() && !text.empty()) turn += ' ';
    turn += text;
    if (role_ == "assistant") utterance_.has_text = true;
  }

  void finish(Fields& fields) {
    if (!audio_at_) cut_out_marked_audio();
    if (!audio_at_ && !has_audio(fields)) refuse_audio_count();
    if (utterance_.audio.path.empty()) read_audio(fields, utterance_);
    utterance_.prompt = turns_["user"];
    utterance_.prompt_is_instruction = !utterance_.prompt.empty();
    utterance_.prompt_moved = audio_at_.value_or(0) < utterance_.prompt.size();
    utterance_.system = turns_["system"];
    utterance_.text = turns_["assistant"];
  }

 private:
  [[noreturn]] static void refuse_audio_count() {
    throw InputError(
        "the user's message must hold the audio once: <|startofspeech|>!PATH<|endofspeech|>, "
        "<audio>, or a part of the type audio");
  }

  void add_part(const JsonObject& part, const std::string& text_key) {
    const std::string type = text_of(part, "type");
    if (type.empty() || type == "text") return add_text(text_of(part, text_key));
    if (type != "audio") part.refuse("type", "a part is text or audio");
    if (audio_at_ || role_ != "user") refuse_audio_count();
    audio_at_ = turns_[role_].size();
    for (const char* key : {"value", "audio", "path", "url", "audio_url"}) {
      if (part.has(key)) utterance_.audio.path = text_of(part, key);
    }
    const double start = number_of(part, "offset").value_or(0);
    const double duration = number_of(part, "duration").value_or(0);
    if (start != 0 || duration > 0)
      set_segment(utterance_, start, duration > 0 ? start + duration : -1);
  }

  /// With no closing mark, the path is under a key of its own. With no mark at all, ms-swift puts
  /// that audio first.
  void cut_out_marked_audio() {
    using Marks = std::pair<std::string_view, std::string_view>;
    std::string& user = turns_["user"];
    for (const auto& [opening, closing] :
         {Marks{"<|startofspeech|>", "<|endofspeech|>"}, Marks{"<audio>", "</audio>"}}) {
      const std::size_t start = user.find(opening);
      if (start == std::string::npos) continue;
      if (user.rfind(opening) != start) refuse_audio_count();
      audio_at_ = start;
      user.erase(start, opening.size());
      const std::size_t end = user.find(closing, start);
      if (end == std::string::npos) return;
      const std::string path = user.substr(start, end - start);
      utterance_.audio.path = path.substr(path.starts_with('!') ? 1 : 0);
      user.erase(start, path.size() + closing.size());
      return;
    }
  }

  ParsedUtterance& utterance_;
  std::map<std::string, std::string> turns_;  ///< by role
  std::string role_;
  std::optional<std::size_t> audio_at_;  ///< in the user's text
};

std::optional<Field> find_messages(const Fields& fields) {
  for (const std::string_view name : kListNames) {
    std::optional<Field> field = fields.find(name);
    if (field && field->value->is_array()) return field;
  }
  return std::nullopt;
}

}  // namespace

bool is_chat(const Fields& fields) {
  if (fields.find("messages")) return true;
  // The other keys also occur beside a plain transcript.
  return (find_messages(fields) || (fields.find("query") && fields.find("response"))) &&
         !fields.find(Role::text, text_names());
}

void read_chat(Fields& fields, ParsedUtterance& utterance) {
  read_extras(fields, utterance);
  Chat chat(utterance);
  if (const std::optional<Field> list = find_messages(fields)) {
    fields.take(list->name, "chat");
    for (const JsonObject& message : fields.record().objects(list->name)) chat.add_message(message);
  } else {
    // ms-swift's older form.
    if (const auto history = fields.find("history"); history && !history->value->empty())
      history->refuse("give each turn a line");
    for (const auto& [key, role] :
         {std::pair{"system", "system"}, {"query", "user"}, {"response", "assistant"}}) {
      chat.begin_turn(role);
      if (const auto message = fields.take(key, fmt::format("{}'s message", role)))
        chat.add_text(message->text());
    }
  }
  chat.finish(fields);
  read_segment(fields, utterance);
  read_length_in_frames(fields, "speech_length", utterance);
}

}  // namespace shardvox::data
