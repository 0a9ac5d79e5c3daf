#include <array>

#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/serve_flags.h"

namespace baton::cli {
namespace {

/// Flags of llama-server, from b9222 to 0.7.0, that share a reason. Spaces part the flags, and
/// commas the names of one. `=` follows a flag that takes a value. `:false` follows a refused flag
/// that is accepted when it is turned off.
struct ForeignFlags {
  std::string_view flags;
  std::string_view reason;
};

/// llama-server's flags that cannot change an answer, beyond rounding and its length.
constexpr auto kIgnoredFlags = std::to_array<ForeignFlags>({
    {"-fa,--flash-attn=", "flash attention is used wherever the device has it"},
    {"--mmap,!--no-mmap -dio,--direct-io,!-ndio,!--no-direct-io --mlock --no-host --check-tensors "
     "-lm,--load-mode=",
     "each stage reads its weights into its own memory"},
    {"-lzm,--lazy-mode=", "tables of embeddings are always read from the file"},
    {"-cb,--cont-batching,!-nocb,!--no-cont-batching", "requests are always batched"},
    {"-kvu,--kv-unified,!-no-kvu,!--no-kv-unified --swa-full -dt,--defrag-thold= "
     "--kv-unified-per-slot=",
     "all requests share one full-size KV pool"},
    {"--keep= --context-shift,!--no-context-shift",
     "the context is never shifted, and a reply ends where it does"},
    {"--jinja,!--no-jinja", "chat templates are always Jinja"},
    {"--metrics", "/metrics is always served"},
    {"--webui,--ui,!--no-webui,!--no-ui --ui-config,--webui-config= "
     "--ui-config-file,--webui-config-file= --path=",
     "Baton's own dashboard is always served"},
    {"--slots,!--no-slots --slot-save-path= -sps,--slot-prompt-similarity= --cache-reuse= "
     "-cram,--cache-ram= --cache-idle-slots,!--no-cache-idle-slots",
     "a prefix cache in the KV pool takes the place of slots, and /slots shows no text"},
    {"-ctxcp,--ctx-checkpoints,--swa-checkpoints= -cpent,--checkpoint-every-n-tokens= "
     "-cms,--checkpoint-min-step=",
     "--checkpoint-memory limits checkpoints"},
    {"--props", "settings cannot be changed over HTTP"},
    {"--threads-http=", "each connection has a thread"},
    {"--reuse-port", "a port is never shared"},
    {"-tb,--threads-batch= -td,--threads-draft,--spec-draft-threads= "
     "-tbd,--threads-batch-draft,--spec-draft-threads-batch=",
     "-t sets the threads for all work"},
    {"-C,--cpu-mask= -Cr,--cpu-range= --cpu-strict= --prio= --poll= -Cb,--cpu-mask-batch= "
     "-Crb,--cpu-range-batch= --cpu-strict-batch= --prio-batch= --poll-batch= --numa= "
     "-Cd,--cpu-mask-draft,--spec-draft-cpu-mask= -Crd,--cpu-range-draft,--spec-draft-cpu-range= "
     "-Cbd,--cpu-mask-batch-draft,--spec-draft-cpu-mask-batch= --prio-draft,--spec-draft-prio= "
     "--cpu-strict-draft,--spec-draft-cpu-strict= --poll-draft,--spec-draft-poll= "
     "--cpu-strict-batch-draft,--spec-draft-cpu-strict-batch= "
     "--prio-batch-draft,--spec-draft-prio-batch= --poll-batch-draft,--spec-draft-poll-batch=",
     "place the process with taskset, numactl or nice"},
    {"-mg,--main-gpu= -sm,--split-mode= -mmdev,--mmproj-device=",
     "GPUs take whole layers, and the first of -dev is the main one"},
    {"-fit,--fit= -fitt,--fit-target= -fitc,--fit-ctx= -kvo,--kv-offload,!-nkvo,!--no-kv-offload "
     "--moe-cache-mib= -ncffn,--n-cpu-ffn=",
     "the planner fits the model to --memory and --gpu-memory"},
    {"--repack,!-nr,!--no-repack", "--kernels decides how weights are laid out"},
    {"--spec-type= --spec-default --spec-draft-n-max,--draft-max,--draft,--draft-n= "
     "--spec-draft-n-min,--draft-min,--draft-n-min= --spec-draft-p-min,--draft-p-min= "
     "--spec-draft-p-split,--draft-p-split= -lcs,--lookup-cache-static= "
     "-lcd,--lookup-cache-dynamic= --spec-ngram-mod-n-min= --spec-ngram-mod-n-max= "
     "--spec-ngram-mod-n-match= --spec-ngram-simple-size-n= --spec-ngram-simple-size-m= "
     "--spec-ngram-simple-min-hits= --spec-ngram-map-k-size-n= --spec-ngram-map-k-size-m= "
     "--spec-ngram-map-k-min-hits= --spec-ngram-map-k4v-size-n= --spec-ngram-map-k4v-size-m= "
     "--spec-ngram-map-k4v-min-hits= --spec-draft-sampling=",
     "speculation adapts by itself; see --speculate and --speculate-window"},
    {"-ngld,--gpu-layers-draft,--n-gpu-layers-draft,--spec-draft-ngl= "
     "-devd,--device-draft,--spec-draft-device= -ctkd,--cache-type-k-draft,--spec-draft-type-k= "
     "-ctvd,--cache-type-v-draft,--spec-draft-type-v= -cmoed,--cpu-moe-draft,--spec-draft-cpu-moe "
     "-ncmoed,--n-cpu-moe-draft,--spec-draft-n-cpu-moe,--spec-draft-ncmoe= "
     "-otd,--override-tensor-draft,--spec-draft-override-tensor= --spec-draft-n-ubatch=",
     "the draft model has no settings of its own"},
    {"-bs,--backend-sampling --spec-draft-backend-sampling,!--no-spec-draft-backend-sampling",
     "the head samples on its CPU"},
    {"--warmup,!--no-warmup --perf,!--no-perf --tags= -e,--escape,!--no-escape "
     "--mtmd-batch-max-tokens= --sse-ping-interval=",
     "Baton has no such setting"},
    {"--models-autoload,!--no-models-autoload", "a model is always loaded when it is asked for"},
    {"--mmproj-auto,!--no-mmproj,!--no-mmproj-auto", "a projector is loaded only with --mmproj"},
    {"--embeddings,--embedding",
     "a model that is made for embeddings serves them, and any other does with --pooling"},
    {"--log-disable --log-file= --log-colors= -lv,--verbosity,--log-verbosity= "
     "--log-prefix,!--no-log-prefix --log-timestamps,!--no-log-timestamps "
     "--log-jsonl,!--no-log-jsonl --log-prompts-dir=",
     "the log goes to standard error, and -v adds to it"},
});

constexpr auto kRefusedFlags = std::to_array<ForeignFlags>({
    {"--rpc=", "run `baton worker` on each machine, and list them with --workers"},
    {"-mmu,--mmproj-url=", "give --mmproj a file, or hf:owner/name"},
    {"--video-fps= --video-timestamp-interval= --video-ffmpeg-dir=", "videos are not read"},
    {"--cors-methods= --cors-headers= --cors-credentials,!--no-cors-credentials",
     "only the origins can be set, with --cors-origins"},
    {"--spec-synth-len= --spec-synth-rates=", "every draft token is checked"},
    {"--media-path=", "images come as data URLs"},
    {"-mv,--model-vocoder= -hfv,-hfrv,--hf-repo-v= -hffv,--hf-file-v= --tts-use-guide-tokens:false",
     "no speech is made; leave it out to serve the model's text"},
    {"-mu,--model-url= -dr,--docker-repo=", "download the file and give it with -m, or use -hf"},
    {"--models-preset=", "write [models.NAME] tables in the file of --config"},
    {"--tools= --ui-mcp-proxy,--webui-mcp-proxy,!--no-ui-mcp-proxy,!--no-webui-mcp-proxy:false "
     "--tools-runtime= --mcp-servers-config= --mcp-servers-json= "
     "-ag,--agent,!-no-ag,!--no-agent:false",
     "the server runs no tools itself"},
});

void add_foreign_flag(Flags& flags, const std::string& entry, std::string_view reason,
                      bool is_refused) {
  const std::size_t mark = entry.find_first_of("=:");
  const bool may_be_off = entry.ends_with(":false");
  const ValueKind kind =
      entry.find('=') == std::string::npos ? ValueKind::kBare : ValueKind::kAnything;
  Flag& flag = flags.add_with(entry.substr(0, mark), kind, nullptr, "").hidden();
  flag.is_stored_once = true;
  flag.store = [&flag, may_be_off, reason, is_refused](const std::string& value) {
    if (is_refused && !(may_be_off && value == "false"))
      fail(ErrorKind::kInvalidArgument, "not supported: {}", reason);
    if (flag.key == "flash-attn") to_bool_or_auto(value);
    const bool is_negated = value == "false" && !flag.negations.empty();
    log::info("--{}{} is ignored: {}", is_negated ? "no-" : "", flag.key, reason);
  };
}

}  // namespace

void add_foreign_flags(Flags& flags) {
  for (const auto& [names, reason] : kIgnoredFlags) {
    for (const std::string& entry : split_trimmed(names, ' '))
      add_foreign_flag(flags, entry, reason, false);
  }
  for (const auto& [names, reason] : kRefusedFlags) {
    for (const std::string& entry : split_trimmed(names, ' '))
      add_foreign_flag(flags, entry, reason, true);
  }
}

}  // namespace baton::cli
