#include "data/text/languages.h"

#include <array>
#include <map>

#include "engine/base/text/ascii.h"
#include "engine/base/text/unicode.h"

namespace shardvox::data {
namespace {

// clang-format off
constexpr auto kLanguages = std::to_array<KnownLanguage>({
    {"af", "Afrikaans", "afr"}, {"am", "Amharic", "amh"},
    {"ar", "Arabic", "ara arb"}, {"as", "Assamese", "asm"},
    {"az", "Azerbaijani", "aze azj"}, {"ba", "Bashkir", "bak"},
    {"be", "Belarusian", "bel"}, {"bg", "Bulgarian", "bul"},
    {"bm", "Bambara", "bam"}, {"bn", "Bengali", "ben"},
    {"bo", "Tibetan", "bod tib"}, {"br", "Breton", "bre"},
    {"bs", "Bosnian", "bos"}, {"ca", "Catalan", "cat valencian"},
    {"cs", "Czech", "ces cze"}, {"cy", "Welsh", "cym wel"},
    {"da", "Danish", "dan"}, {"de", "German", "deu ger deutsch"},
    {"dv", "Dhivehi", "div"}, {"el", "Greek", "ell gre"},
    {"en", "English", "eng 英文 英语"}, {"eo", "Esperanto", "epo"},
    {"es", "Spanish", "spa castilian español"}, {"et", "Estonian", "est"},
    {"eu", "Basque", "eus baq"}, {"fa", "Persian", "fas per pes farsi"},
    {"ff", "Fula", "ful"}, {"fi", "Finnish", "fin"},
    {"fil", "Filipino", "tl tgl tagalog"}, {"fo", "Faroese", "fao"},
    {"fr", "French", "fra fre français"}, {"fy", "Frisian", "fry"},
    {"ga", "Irish", "gle"}, {"gd", "Gaelic", "gla"},
    {"gl", "Galician", "glg"}, {"gn", "Guarani", "grn"},
    {"gu", "Gujarati", "guj"}, {"ha", "Hausa", "hau"},
    {"haw", "Hawaiian", ""}, {"he", "Hebrew", "heb iw"},
    {"hi", "Hindi", "hin"}, {"hr", "Croatian", "hrv"},
    {"ht", "Haitian", "hat"}, {"hu", "Hungarian", "hun"},
    {"hy", "Armenian", "hye arm"}, {"id", "Indonesian", "ind"},
    {"ig", "Igbo", "ibo"}, {"is", "Icelandic", "isl ice"},
    {"it", "Italian", "ita"}, {"ja", "Japanese", "jpn 日文 日语"},
    {"jv", "Javanese", "jav jw"}, {"ka", "Georgian", "kat geo"},
    {"kk", "Kazakh", "kaz"}, {"km", "Khmer", "khm"},
    {"kn", "Kannada", "kan"}, {"ko", "Korean", "kor"},
    {"ku", "Kurdish", "kur kmr"}, {"ky", "Kyrgyz", "kir"},
    {"la", "Latin", "lat"}, {"lb", "Luxembourgish", "ltz letzeburgesch"},
    {"lg", "Ganda", "lug luganda"}, {"ln", "Lingala", "lin"},
    {"lo", "Lao", ""}, {"lt", "Lithuanian", "lit"},
    {"lv", "Latvian", "lav lvs"}, {"mg", "Malagasy", "mlg"},
    {"mi", "Maori", "mri mao"}, {"mk", "Macedonian", "mkd mac"},
    {"ml", "Malayalam", "mal"}, {"mn", "Mongolian", "mon khk"},
    {"mr", "Marathi", "mar"}, {"ms", "Malay", "msa may zsm"},
    {"mt", "Maltese", "mlt"}, {"my", "Burmese", "mya bur myanmar"},
    {"ne", "Nepali", "nep npi"}, {"nl", "Dutch", "nld dut flemish nederlands"},
    {"nn", "Nynorsk", "nno"}, {"no", "Norwegian", "nor nb nob"},
    {"ny", "Chichewa", "nya"}, {"oc", "Occitan", "oci"},
    {"om", "Oromo", "orm"}, {"or", "Odia", "ori ory oriya"},
    {"pa", "Punjabi", "pan panjabi"}, {"pl", "Polish", "pol"},
    {"ps", "Pashto", "pus pushto"}, {"pt", "Portuguese", "por"},
    {"qu", "Quechua", "que"}, {"ro", "Romanian", "ron rum moldavian moldovan"},
    {"ru", "Russian", "rus"}, {"rw", "Kinyarwanda", "kin"},
    {"sa", "Sanskrit", "san"}, {"sd", "Sindhi", "snd"},
    {"si", "Sinhala", "sin sinhalese"}, {"sk", "Slovak", "slk slo"},
    {"sl", "Slovenian", "slv slovene"}, {"sn", "Shona", "sna"},
    {"so", "Somali", "som"}, {"sq", "Albanian", "sqi alb"},
    {"sr", "Serbian", "srp"}, {"su", "Sundanese", "sun"},
    {"sv", "Swedish", "swe"}, {"sw", "Swahili", "swa swh"},
    {"ta", "Tamil", "tam"}, {"te", "Telugu", "tel"},
    {"tg", "Tajik", "tgk"}, {"th", "Thai", "tha"},
    {"ti", "Tigrinya", "tir"}, {"tk", "Turkmen", "tuk"},
    {"tr", "Turkish", "tur"}, {"tt", "Tatar", "tat"},
    {"ug", "Uyghur", "uig"}, {"uk", "Ukrainian", "ukr"},
    {"ur", "Urdu", "urd"}, {"uz", "Uzbek", "uzb uzn"},
    {"vi", "Vietnamese", "vie"}, {"wo", "Wolof", "wol"},
    {"xh", "Xhosa", "xho"}, {"yi", "Yiddish", "yid"},
    {"yo", "Yoruba", "yor"}, {"yue", "Cantonese", "粤语"},
    {"zh", "Chinese", "zho chi cmn mandarin 中文"}, {"zu", "Zulu", "zul"},
});
// clang-format on

std::map<std::string, const KnownLanguage*> languages_by_spelling() {
  std::map<std::string, const KnownLanguage*> all;
  for (const KnownLanguage& language : kLanguages) {
    all.emplace(language.code, &language);
    all.emplace(lower_case(language.name), &language);
    for (const std::string_view alias : split_at_spaces(language.aliases))
      all.emplace(alias, &language);
  }
  return all;
}

}  // namespace

const KnownLanguage* find_language(std::string_view written) {
  static const std::map<std::string, const KnownLanguage*> languages = languages_by_spelling();
  // A region, a script or a variety may follow, as in "Mandarin Chinese" and "English (US)".
  const std::string_view whole = trim(written);
  const auto found = languages.find(lower_case(whole.substr(0, whole.find_first_of("-_ ("))));
  return found == languages.end() ? nullptr : found->second;
}

}  // namespace shardvox::data
