# What `scenegen bank download` fetches. None of these URLs has been tested, and the checksums are
# quoted from public loaders, not recomputed. Sizes are approximate.
# The parts of a split zip (.z01, .z02, ...) are joined with the .zip of the same name.
vctk:
  title: VCTK 0.92
  gigabytes: 11.7
  license: CC BY 4.0
  files:
  - name: VCTK-Corpus-0.92.zip
    url: https://datashare.ed.ac.uk/server/api/core/bitstreams/535f4286-e54c-4038-838c-a02285e32cb2/content
    checksum: sha256:f96258be9fdc2cbff6559541aae7ea4f59df3fcaf5cf963aae5ca647357e359c
musdb18hq:
  title: MUSDB18-HQ
  gigabytes: 22.7
  license: academic use only; no track allows commercial use
  files:
  - name: musdb18hq.zip
    url: https://zenodo.org/records/3338373/files/musdb18hq.zip?download=1
    checksum: md5:12d4f2ecd55245a4688754dd76363103
fsd50k:
  title: FSD50K
  gigabytes: 24.7
  license: CC BY 4.0; each clip is CC0, CC BY, CC BY-NC or Sampling+
  files:
  - name: FSD50K.dev_audio.z01
    url: https://zenodo.org/records/4060432/files/FSD50K.dev_audio.z01?download=1
    checksum: md5:faa7cf4cc076fc34a44a479a5ed862a3
  - name: FSD50K.dev_audio.z02
    url: https://zenodo.org/records/4060432/files/FSD50K.dev_audio.z02?download=1
    checksum: md5:8f9b66153e68571164fb1315d00bc7bc
  - name: FSD50K.dev_audio.z03
    url: https://zenodo.org/records/4060432/files/FSD50K.dev_audio.z03?download=1
    checksum: md5:1196ef47d267a993d30fa98af54b7159
  - name: FSD50K.dev_audio.z04
    url: https://zenodo.org/records/4060432/files/FSD50K.dev_audio.z04?download=1
    checksum: md5:d088ac4e11ba53daf9f7574c11cccac9
  - name: FSD50K.dev_audio.z05
    url: https://zenodo.org/records/4060432/files/FSD50K.dev_audio.z05?download=1
    checksum: md5:81356521aa159accd3c35de22da28c7f
  - name: FSD50K.dev_audio.zip
    url: https://zenodo.org/records/4060432/files/FSD50K.dev_audio.zip?download=1
    checksum: md5:c480d119b8f7a7e32fdb58f3ea4d6c5a
  - name: FSD50K.eval_audio.z01
    url: https://zenodo.org/records/4060432/files/FSD50K.eval_audio.z01?download=1
    checksum: md5:3090670eaeecc013ca1ff84fe4442aeb
  - name: FSD50K.eval_audio.zip
    url: https://zenodo.org/records/4060432/files/FSD50K.eval_audio.zip?download=1
    checksum: md5:6fa47636c3a3ad5c7dfeba99f2637982
  - name: FSD50K.ground_truth.zip
    url: https://zenodo.org/records/4060432/files/FSD50K.ground_truth.zip?download=1
    checksum: md5:ca27382c195e37d2269c4c866dd73485
  - name: FSD50K.metadata.zip
    url: https://zenodo.org/records/4060432/files/FSD50K.metadata.zip?download=1
    checksum: md5:b9ea0c829a411c1d42adb9da539ed237
  - name: FSD50K.doc.zip
    url: https://zenodo.org/records/4060432/files/FSD50K.doc.zip?download=1
    checksum: md5:3516162b82dc2945d3e7feba0904e800
fsdkaggle2018:
  title: FSDKaggle2018
  gigabytes: 5.0
  license: CC BY 4.0; each clip is CC0, CC BY or CC BY-NC
  files:
  - name: FSDKaggle2018.audio_train.zip
    url: https://zenodo.org/records/2552860/files/FSDKaggle2018.audio_train.zip?download=1
    checksum: md5:a8b47ff4b52022c178f88fa5c6f080d0
  - name: FSDKaggle2018.audio_test.zip
    url: https://zenodo.org/records/2552860/files/FSDKaggle2018.audio_test.zip?download=1
    checksum: md5:f85c8665c3fc39311ea1b748e194a81d
  - name: FSDKaggle2018.meta.zip
    url: https://zenodo.org/records/2552860/files/FSDKaggle2018.meta.zip?download=1
    checksum: md5:f16828ac8be0e5285b9175a12f90d784
  - name: FSDKaggle2018.doc.zip
    url: https://zenodo.org/records/2552860/files/FSDKaggle2018.doc.zip?download=1
    checksum: md5:4f2d1ac88f33a62f9db3108b269ee1b7
