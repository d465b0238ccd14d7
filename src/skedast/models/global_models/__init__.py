"""Global models that learn the errors of a base forecast across the panel: boosted trees and the LSTM."""
