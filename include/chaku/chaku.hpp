#pragma once

// chaku on token ids: layers, models, sessions and generation. It needs only the headers of Eigen and nlohmann/json.
#include "chaku/generate/embed.hpp"
#include "chaku/generate/generate.hpp"
#include "chaku/generate/sampler.hpp"
#include "chaku/generate/score.hpp"
#include "chaku/generate/score_text.hpp"
#include "chaku/io/load.hpp"
#include "chaku/io/random.hpp"
#include "chaku/io/save_model.hpp"
#include "chaku/model/decoder.hpp"
#include "chaku/model/llama2.hpp"
#include "chaku/session/memory.hpp"
#include "chaku/session/session.hpp"
#include "chaku/session/session_file.hpp"
#include "chaku/session/trace.hpp"
