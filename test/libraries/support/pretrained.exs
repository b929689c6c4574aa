Code.require_file("../../../examples/support/hub.exs", __DIR__)

defmodule EXLA.Test.Pretrained do
  @moduledoc "The models that Bumblebee loads in the tests and the benchmark, pinned to the byte."

  @compile {:no_warn_undefined, Bumblebee}

  @type name ::
          :bert
          | :distilbert
          | :distilgpt2
          | :flan_t5
          | :minilm
          | :mpnet
          | :resnet
          | :roberta
          | :smollm
          | :smollm_360m
          | :vit

  @models [
    bert:
      {"google-bert/bert-base-uncased",
       %{
         "config.json" => "7160e1553ad2ca51d8c1cb066be533db31826e12d173824c1bb0cb1a4f187d20",
         "model.safetensors" =>
           "68d45e234eb4a928074dfd868cead0219ab85354cc53d20e772753c6bb9169d3",
         "tokenizer.json" => "ce64fce797c24f68df90b40a3f74f579b336a493db14bd583fd520ea0d8c9a98"
       }},
    distilbert:
      {"distilbert/distilbert-base-uncased",
       %{
         "config.json" => "69c94b0222d5d1f4b0ad027ca7416cdafb98378cbbb8305d0bf47c9365c60c83",
         "model.safetensors" =>
           "5e3f1108e3cb34ee048634875d8482665b65ac713291a7e32396fb18f6ff0063",
         "tokenizer.json" => "ce64fce797c24f68df90b40a3f74f579b336a493db14bd583fd520ea0d8c9a98"
       }},
    distilgpt2:
      {"distilbert/distilgpt2",
       %{
         "config.json" => "4ec5947c1d59fee6212cdf3b0ec1a53eac02092554c5ff0a733488cbd2c64f3a",
         "generation_config.json" =>
           "b90eadacf585a743a30ea51e8b5c88b8d282a2a34dc0c7e556d0987cdbd68805",
         "model.safetensors" =>
           "e1ff18884359fe8beb795a5f414feb85a6ce3d929ad019c0d958c039d2b94a1b",
         "tokenizer.json" => "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6"
       }},
    flan_t5:
      {"google/flan-t5-small",
       %{
         "config.json" => "439aa0fecf5a5546a1def68b1fc45e538e2c94528ce805378daf091e2bf6e4de",
         "generation_config.json" =>
           "f5a1c7e2be8092018d8835128987edf0111637dd98e90599cc80310fef75d95a",
         "model.safetensors" =>
           "495fa51e204676f1a857a9fc13c4c89f3f5ba9f480b898cebca02add25e6d749",
         "tokenizer.json" => "fe2ebbbbde2985be723e0ce18217853e4020c5e9d35bd07be2c27ab9d3ead57a"
       }},
    minilm:
      {"sentence-transformers/all-MiniLM-L6-v2",
       %{
         "config.json" => "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41",
         "model.safetensors" =>
           "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
         "special_tokens_map.json" =>
           "303df45a03609e4ead04bc3dc1536d0ab19b5358db685b6f3da123d05ec200e3",
         "tokenizer.json" => "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037",
         "tokenizer_config.json" =>
           "acb92769e8195aabd29b7b2137a9e6d6e25c476a4f15aa4355c233426c61576b"
       }},
    mpnet:
      {"sentence-transformers/all-mpnet-base-v2",
       %{
         "config.json" => "d46a3e04ded82bba22528424480697d394eeda6a27484e08c5bb2bdf5906cfa0",
         "model.safetensors" =>
           "78c0197b6159d92658e319bc1d72e4c73a9a03dd03815e70e555c5ef05615658",
         "tokenizer.json" => "b8be2c30ba5dd723a6d5ee26d013da103d5408d92ddcb23747622f9e48f1d842"
       }},
    resnet:
      {"microsoft/resnet-50",
       %{
         "config.json" => "a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e",
         "model.safetensors" =>
           "9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e",
         "preprocessor_config.json" =>
           "fd575b890da5a949493e1d1e7a70bfcb9e4b99fe444004d2dbfa253add254741"
       }},
    roberta:
      {"FacebookAI/roberta-base",
       %{
         "config.json" => "ef0185e2aae6e06c5f105a285006952c340e20c7dbf43c86ec82601b13fc45e9",
         "model.safetensors" =>
           "5bde1d28afb363d0103324efeb5afc8b2b397fe5e04beabb9b1ef355255ade81",
         "tokenizer.json" => "847bbeab6174d66a88898f729d52fa8d355fafe1bea101cf960dd404581df70e"
       }},
    smollm:
      {"HuggingFaceTB/SmolLM2-135M-Instruct",
       %{
         "config.json" => "8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a",
         "generation_config.json" =>
           "87b916edaaab66b3899b9d0dd0752727dff6666686da0504d89ae0a6e055a013",
         "model.safetensors" =>
           "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
         "special_tokens_map.json" =>
           "2b7379f3ae813529281a5c602bc5a11c1d4e0a99107aaa597fe936c1e813ca52",
         "tokenizer.json" => "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
         "tokenizer_config.json" =>
           "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df"
       }},
    smollm_360m:
      {"HuggingFaceTB/SmolLM2-360M-Instruct",
       %{
         "config.json" => "224f72354f10d617a359cc82ad15a3c96e866b9b2ffadb81997eeea9e88e22ee",
         "generation_config.json" =>
           "87b916edaaab66b3899b9d0dd0752727dff6666686da0504d89ae0a6e055a013",
         "model.safetensors" =>
           "e6bffe7435d7ddc10fd3b9a9efd429dafbacb1cb17015fb5562664e7532bf86e",
         "tokenizer.json" => "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
         "tokenizer_config.json" =>
           "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df"
       }},
    vit:
      {"google/vit-base-patch16-224",
       %{
         "config.json" => "abdf73cc4ce79495a83f32a8c9265daa7a1363f5a3efa4704c88a6e7f45ad19d",
         "model.safetensors" =>
           "1cea07110a4a47edc51420b2dda6f3b8b58e7256e8f44b4ea6aa9696162ccb5d",
         "preprocessor_config.json" =>
           "90d1ae427c27d2b9dcb01f6a62ba96aa67aac2de1697c59cd212055b5035c4a2"
       }}
  ]

  @doc "Downloads a model, once, and returns what Bumblebee's loaders take."
  @spec repository(name()) :: {:local, Path.t()}
  def repository(name) do
    {model, files} = Keyword.fetch!(@models, name)
    {:local, Examples.Hub.fetch(model, files)}
  end

  @doc "The model with its weights on the default client, in f32 unless `opts` for Bumblebee differ."
  @spec load(name(), keyword()) :: map()
  def load(name, opts \\ []) do
    opts = Keyword.merge([type: :f32, backend: EXLA.Backend, log_params_diff: false], opts)
    {:ok, model} = Bumblebee.load_model(repository(name), opts)
    model
  end
end
