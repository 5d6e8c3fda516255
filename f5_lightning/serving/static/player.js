// Plays audio chunks sequentially, as they arrive.

const FULL_SCALE = 32768;
const START_DELAY_SECONDS = 0.05;

export class Player {
  #context = null;
  #endTime = 0;
  #activeSourceCount = 0;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  get isPlaying() {
    return this.#activeSourceCount > 0;
  }

  // Browsers allow playback only if this is called during a user gesture.
  openContext() {
    this.stopPlayback();
    this.#context = new AudioContext();
  }

  enqueueSamples(samples, sampleRate) {
    const context = this.#context;
    if (!context) {
      return;
    }
    const buffer = new AudioBuffer({ length: samples.length, sampleRate });
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / FULL_SCALE), 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    source.onended = () => {
      if (context === this.#context) {
        this.#activeSourceCount -= 1;
        this.#onChange();
      }
    };
    const startTime = Math.max(this.#endTime, context.currentTime + START_DELAY_SECONDS);
    source.start(startTime);
    this.#endTime = startTime + buffer.duration;
    this.#activeSourceCount += 1;
    this.#onChange();
  }

  stopPlayback() {
    this.#context?.close();
    this.#context = null;
    this.#endTime = 0;
    this.#activeSourceCount = 0;
    this.#onChange();
  }
}
