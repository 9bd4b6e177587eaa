"""What `watch` names beside the compile detectors: parts, stalls, and the set-up that goes with them."""
