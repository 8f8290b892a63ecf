#!/bin/sh
# The comparisons of docs/results.md, as sweeps. Run it again to resume.
#   sh benchmarks/study.sh TRAINING HELD_OUT WORKDIR PART...
# The parts are upscaling, cifar, guidance, latent_kc, edges, strokes and predictions.
set -e
training=$1 held_out=$2 out=$3
shift 3
metrics=fd_dinov2,fd_resnet50,kurtosis

upscaler() {
  command=$1 name=$2
  shift 2
  diffnat "$command" --config=demo_sr --workdir="$out/$name" --config.data.source="$training" \
    --config.data.held_out=0 --config.data.resolution=64 --config.train.batch_size=4 \
    --config.optimizer.name=muon --config.train.preview_every=0 "$@"
}

upscaling() {
  upscaler train upscaler --config.kc.weight=0
  upscaler sweep upscaling --config.model.init_from="$out/upscaler" --config.train.steps=200 \
    --config.optimizer.learning_rate=5e-4 --config.optimizer.warmup_steps=10 --config.seed=1 \
    --reference="$held_out" --num=256 --steps=8 --metrics=$metrics,psnr --vary kc.weight=0,2e-4
}

drawing="--num=128 --sampler=ddim --steps=10 --metrics=$metrics"

cifar() {
  diffnat sweep --config=cifar10_kc --workdir="$out/cifar" --config.data.source="$training" \
    --config.model.init_from=google/ddpm-cifar10-32 --config.data.held_out=0 --config.seed=1 \
    --config.optimizer.learning_rate=3e-5 --config.optimizer.warmup_steps=10 \
    --config.train.batch_size=8 --config.train.steps=80 --config.train.preview_every=0 \
    --reference="$held_out" $drawing --vary kc.weight=0,2e-4 --seeds=6
}

guided() {
  diffnat eval --workdir="$out/cifar/kc.weight=$1" --guide="$out/cifar/kc.weight=$2" \
    --reference="$held_out" $drawing
}

# After cifar: DiffNat's perceptual guidance, and its control, which has KC on neither side.
guidance() {
  for seed in 1 2 3; do
    guided "0.0002/seed$seed" "0.0/seed$seed"
    guided "0.0/seed$seed" "0.0/seed$((seed % 3 + 1))"
  done
}

flowers() {
  command=$1 name=$2
  shift 2
  diffnat "$command" --config=quick --workdir="$out/$name" --config.data.source="$training" \
    --config.train.preview_every=0 --config.seed=1 "$@"
}

# An eighth of a batch is decoded, so the weight is higher than on pixels.
latent_kc() {
  flowers train quick
  flowers sweep latent_kc --config.model.init_from="$out/quick" --config.train.steps=100 \
    --config.optimizer.learning_rate=3e-4 --config.optimizer.warmup_steps=10 \
    --guide="$out/quick:3000" --reference="$held_out" --num=256 --metrics=$metrics \
    --vary kc.weight=0,2e-3
}

# The trained quick relearns another process. Its val_loss is nearly flat from step 300.
relearn() {
  flowers train quick
  flowers sweep "$@" --config.model.init_from="$out/quick" --config.model.adapt=true \
    --config.train.steps=600 --config.optimizer.learning_rate=1e-3 \
    --config.optimizer.warmup_steps=10 --config.sample.autoguidance=1 \
    --reference="$held_out" --num=128 --metrics=$metrics
}

# Every process gets 50 calls of the network, and heun takes two a step.
edges() {
  relearn edges --config.process.name=edge --config.process.edge.lambda_start=1e-5 \
    --config.process.edge.published=true --config.process.edge.prediction=scaled_noise \
    --config.sample.steps=50 --vary process.edge.tau=one,linear
  relearn flows --config.process.edge_flow.lambda_start=1e-5 \
    --config.process.edge_flow.times=logit_normal --config.sample.sampler=heun \
    --config.sample.steps=25 --vary process.name=flow,edge_flow
}

# After edges, and with the photos to make stroke paintings of in the place of TRAINING.
strokes() {
  for run in "$out"/edges/*/seed*; do
    echo "$run"
    diffnat sdedit "$run" "$training" --photos --out="$run/sdedit" --overwrite \
      --reference="$held_out" --metrics=fd_dinov2,fd_resnet50
  done
}

predictions() {
  relearn predictions --config.process.name=isotropic --config.sample.steps=50 \
    --vary process.isotropic.prediction=v,noise
}

for part; do "$part"; done
